# kubectl apply -f cronjob.yaml, after setting the image, the recipe and the service account.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: tokenloom-refresh
spec:
  schedule: "17 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 3600
  jobTemplate:
    spec:
      # Kubernetes doubles its pause from 10 seconds, so the later tries outwait a dead pod's lock.
      backoffLimit: 5
      podFailurePolicy:
        rules:
          # Wrong usage, which no retry cures.
          - action: FailJob
            onExitCodes:
              operator: In
              values: [2]
      template:
        spec:
          restartPolicy: Never
          # Needs to read the inputs and to write the output.
          serviceAccountName: tokenloom
          containers:
            - name: refresh
              image: registry.example.com/tokenloom:0.3.0
              command: [tokenloom]
              # --workers, because a pod sees all of its node's cores.
              args: [refresh, "gs://my-bucket/recipe.yaml", --json, --workers, "4"]
              resources:
                requests: { cpu: "4", memory: 8Gi }
                limits: { memory: 8Gi }

"""Runs a job on Flink by upload: Beam packs it into a jar, and `FlinkCluster` does the rest."""

import os
import time
import uuid
from collections.abc import Iterator
from typing import Any

from apache_beam.options.pipeline_options import FlinkRunnerOptions, JobServerOptions
from apache_beam.portability.api import beam_job_api_pb2
from apache_beam.runners.portability import abstract_job_service
from apache_beam.runners.portability.flink_runner import FlinkRunner

from tokenloom.pipeline.runners import patches
from tokenloom.pipeline.runners.remote.flink_cluster import FlinkCluster
from tokenloom.transforms.core.errors import TokenloomError

JobState = beam_job_api_pb2.JobState
_POLL_SECONDS = 1.0
_ENDS = {"FINISHED": JobState.DONE, "FAILED": JobState.FAILED, "CANCELED": JobState.CANCELLED}


class UploadingFlinkRunner(FlinkRunner):  # type: ignore[misc]
    """Beam's Flink runner, uploading the job as a jar through our own REST client.

    `server_jar` is Beam's job server. The copy that holds the job is made in `folder`.
    """

    def __init__(self, cluster: FlinkCluster, server_jar: str, folder: str) -> None:
        super().__init__()
        self.cluster, self.server_jar, self.folder = cluster, server_jar, folder

    def default_job_server(self, options: Any) -> "_JobService":
        # The jar runs inside the cluster, and must not look for another.
        options.view_as(FlinkRunnerOptions).flink_master = "[auto]"
        return _JobService(self, options.view_as(JobServerOptions).artifact_port)


class _JobService(abstract_job_service.AbstractJobServiceServicer):  # type: ignore[misc]
    def __init__(self, runner: UploadingFlinkRunner, artifact_port: int) -> None:
        super().__init__()
        self.runner, self.artifact_port = runner, artifact_port

    def start(self) -> "_JobService":
        return self

    def create_beam_job(self, *description: Any) -> "_Job":
        return _Job(self, *description)


class _Job(abstract_job_service.UberJarBeamJob):  # type: ignore[misc]
    def __init__(self, service: _JobService, *description: Any) -> None:
        super().__init__(service.runner.server_jar, *description)
        self.service, self.cluster = service, service.runner.cluster
        self.flink_id = uuid.uuid4().hex
        self.jar = os.path.join(service.runner.folder, "job.jar")

    def prepare(self) -> None:
        patches.open_uber_jar(self, self.jar, self.service.artifact_port)

    def run(self) -> None:
        patches.close_uber_jar(self)
        self.cluster.submit(self.jar, self.flink_id)
        os.unlink(self.jar)

    def cancel(self) -> None:
        self.cluster.cancel(self.flink_id)

    def get_state_stream(self) -> Iterator[tuple[int, Any]]:
        # Beam takes this one before it submits.
        yield self.get_state()
        while (status := self.cluster.status(self.flink_id)) not in _ENDS:
            if status is None:
                self.set_state(JobState.FAILED)
                raise TokenloomError(
                    f"{self.cluster.name} no longer knows the job {self.flink_id}, as after a "
                    "restart of its JobManager. Run it again: finished units are reused."
                )
            self.cluster.warn_of_waiting(is_submitted=True)
            time.sleep(_POLL_SECONDS)
        self.set_state(_ENDS[status])
        if status == "FAILED":
            raise RuntimeError(self.cluster.failure(self.flink_id))
        yield self.get_state()

    def get_message_stream(self) -> Iterator[Any]:
        return iter(())

"""Stands in for Dataflow: it takes Beam's real request, and runs the staged graph here."""

import json
import traceback
from urllib.parse import urlsplit

from apache_beam.portability.api import beam_runner_api_pb2
from google.cloud import dataflow

from tests.launch.staged_graph import run_here
from tests.proxy import Server


def parse(kind, value):
    """Raises on a field or a value that Google's schema does not have."""
    return kind.from_json(json.dumps(value), ignore_unknown_fields=False)


def run_staged_graph(job, gcs):
    url = job.environment.sdk_pipeline_options["options"]["pipelineUrl"]
    run_here(beam_runner_api_pb2.Pipeline.FromString(gcs.cat_file(url)))


class DataflowMock(Server):
    def __init__(self, gcs):
        super().__init__()
        self.gcs = gcs
        self.jobs = []
        self.errors = []
        # So many polls are answered with 429.
        self.refusals = 0

    def answer(self, request):
        if request.command == "POST":
            answer = self._start(parse(dataflow.Job, json.loads(request.body)))
        elif self.refusals:
            self.refusals -= 1
            return request.reply(429, b'{"error": {"code": 429, "message": "Quota exceeded"}}')
        elif urlsplit(request.path).path.endswith("/jobs"):
            answer = {"jobs": []}
        elif urlsplit(request.path).path.endswith("/messages"):
            error = {"messageImportance": "JOB_MESSAGE_ERROR", "time": "2031-01-01T00:00:00Z"}
            answer = {"jobMessages": [{**error, "messageText": text} for text in self.errors]}
        else:
            answer = {"id": "1", "currentState": f"JOB_STATE_{'FAILED' if self.errors else 'DONE'}"}
        return request.reply(200, json.dumps(answer).encode())

    def _start(self, job):
        self.jobs.append(job)
        try:
            run_staged_graph(job, self.gcs)
        except Exception:
            self.errors += [traceback.format_exc(), "Workflow failed."]
        is_polled = self.errors or self.refusals
        return {"id": "1", "currentState": f"JOB_STATE_{'RUNNING' if is_polled else 'DONE'}"}

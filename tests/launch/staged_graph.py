"""Runs a graph that was staged for an engine. As a program, it takes one that is saved as JSON."""

import sys
from pathlib import Path

from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability import python_urns
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from google.protobuf import json_format


def run_here(graph):
    for environment in graph.components.environments.values():
        environment.urn, environment.payload = python_urns.EMBEDDED_PYTHON, b""
    FnApiRunner().run_via_runner_api(graph, PipelineOptions([]))


if __name__ == "__main__":
    run_here(json_format.Parse(Path(sys.argv[1]).read_text(), beam_runner_api_pb2.Pipeline()))

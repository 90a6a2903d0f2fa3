"""What the Flex Template launches: a job whose work is the `tokenloom` command itself.

A template's launcher has to build one job and leave within minutes, but a run publishes its output
only after its jobs have ended. So the driver runs on a worker, and submits its jobs from there.
"""

import argparse
import logging
import os
import subprocess
import sys
from collections.abc import Sequence

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions, WorkerOptions

from tokenloom.pipeline.runners.remote.worker_setup import read_secret
from tokenloom.transforms.core.errors import TokenloomError

# The options of the launch that the driver's own jobs get too.
_INHERITED = (
    *("project", "region", "temp_location", "staging_location", "sdk_container_image"),
    *("service_account_email", "network", "subnetwork", "worker_region", "worker_zone"),
    *("machine_type", "num_workers", "max_num_workers", "disk_size_gb", "dataflow_kms_key"),
)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--recipe", required=True)
    parser.add_argument("--command", choices=["refresh", "run"], default="refresh")
    parser.add_argument("--spread", choices=["true", "false"], default="true")
    parser.add_argument("--hub_token_secret")
    return parser


def main(argv: Sequence[str]) -> None:
    ours, flags = build_parser().parse_known_args(argv)
    options = PipelineOptions(flags, sdk_location="container")
    recipe = [ours.recipe] if ours.command == "refresh" else [f"--recipe={ours.recipe}"]
    spreading = flags_for_dataflow(options) if ours.spread == "true" else []
    if spreading and ours.hub_token_secret:
        spreading.append(f"--hub_token_secret={ours.hub_token_secret}")
    workers = options.view_as(WorkerOptions)
    workers.num_workers = workers.max_num_workers = 1

    pipeline = beam.Pipeline(options=options)
    line = [ours.command, *recipe, "--json", *spreading]
    # Dataflow tries a failing step four times, and each try of this one would pay for new jobs.
    # So it succeeds with the failure as its result, and a separate step fails the job.
    (
        pipeline
        | beam.Create([line])
        | "tokenloom" >> beam.FlatMap(drive, ours.hub_token_secret)
        | beam.Reshuffle()
        | "Fail" >> beam.Map(fail)
    )
    pipeline.run()


def flags_for_dataflow(options: PipelineOptions) -> list[str]:
    given = options.get_all_options()
    flags = ["--runner=DataflowRunner", "--sdk_location=container"]
    flags += [f"--{name}={given[name]}" for name in _INHERITED if given[name]]
    if given["use_public_ips"] is False:
        flags.append("--no_use_public_ips")
    return flags


def drive(line: list[str], hub_token_secret: str | None) -> list[str]:
    """Runs the command, and logs each of its lines as it comes. Gives the failure, if any."""
    environment = dict(os.environ, PYTHONUNBUFFERED="1")
    if hub_token_secret:
        environment["HF_TOKEN"] = read_secret(hub_token_secret)
    failure = None
    with subprocess.Popen(
        [sys.executable, "-m", "tokenloom", *line],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        env=environment,
    ) as command:
        for printed in map(str.rstrip, command.stdout or ()):
            logging.info("%s", printed)
            if printed.startswith("tokenloom: "):
                failure = printed
    status = command.returncode
    return [failure or f"tokenloom ended with status {status}."] if status else []


def fail(message: str) -> None:
    raise TokenloomError(message)


if __name__ == "__main__":
    # By its installed name, so that workers import `drive` and need not unpickle this script.
    from tokenloom.launch.dataflow import template

    template.main(sys.argv[1:])

"""What the Flex Template launches: a job of one step, which is the `tokenloom` command itself.

A template's launcher has to build one job and leave within minutes, but a run publishes its output
only after its jobs have ended. So the driver runs on a worker, and submits its jobs from there.
"""

import argparse
import logging
import subprocess
import sys
from collections.abc import Sequence

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions, WorkerOptions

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
    return parser


def main(argv: Sequence[str]) -> None:
    ours, flags = build_parser().parse_known_args(argv)
    options = PipelineOptions(flags, sdk_location="container")
    recipe = [ours.recipe] if ours.command == "refresh" else [f"--recipe={ours.recipe}"]
    spreading = flags_for_dataflow(options) if ours.spread == "true" else []
    workers = options.view_as(WorkerOptions)
    workers.num_workers = workers.max_num_workers = 1

    pipeline = beam.Pipeline(options=options)
    line = [ours.command, *recipe, "--json", *spreading]
    pipeline | beam.Create([line]) | "tokenloom" >> beam.Map(drive)
    pipeline.run()


def flags_for_dataflow(options: PipelineOptions) -> list[str]:
    given = options.get_all_options()
    flags = ["--runner=DataflowRunner", "--sdk_location=container"]
    flags += [f"--{name}={given[name]}" for name in _INHERITED if given[name]]
    if given["use_public_ips"] is False:
        flags.append("--no_use_public_ips")
    return flags


def drive(line: list[str]) -> None:
    done = subprocess.run(
        [sys.executable, "-m", "tokenloom", *line], capture_output=True, text=True
    )
    logging.info("%s%s", done.stderr, done.stdout)
    if done.returncode:
        last_line = done.stderr.strip().rpartition("\n")[2]
        raise TokenloomError(last_line or f"tokenloom ended with status {done.returncode}.")


if __name__ == "__main__":
    # By its installed name, so that workers import `drive` and need not unpickle this script.
    from tokenloom.launch.dataflow import template

    template.main(sys.argv[1:])

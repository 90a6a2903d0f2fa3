"""The quick checks. cloud_checks.py and heavy_checks.py have the others."""

import shlex
import subprocess
from pathlib import Path

import yaml

from tests.servers import tool
from tokenloom.pipeline.cli.arguments import build_parsers

SCHEDULES = Path(__file__).parents[2] / "launch/schedules"


def test_cron_accepts_the_crontab(tmp_path):
    def is_accepted(path):
        # -n checks the syntax and installs nothing.
        return subprocess.run([tool("crontab"), "-n", path], capture_output=True).returncode == 0

    (tmp_path / "wrong").write_text("17 25 * * * true\n")
    assert is_accepted(SCHEDULES / "crontab")
    assert not is_accepted(tmp_path / "wrong")


def test_the_schedules_call_a_command_that_exists():
    job = yaml.safe_load((SCHEDULES / "cronjob.yaml").read_text())
    [container] = job["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    cron_line = (SCHEDULES / "crontab").read_text().splitlines()[-1]
    for line in container["args"], shlex.split(cron_line.partition(">>")[0])[6:]:
        arguments = build_parsers()[0].parse_args(line)
        assert (arguments.command, arguments.json) == ("refresh", True)

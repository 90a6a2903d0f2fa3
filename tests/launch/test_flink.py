import sys
from pathlib import Path

import pytest

from tests.launch.flink import JARS
from tests.servers import run_offline, tool


def test_the_checks_against_a_real_flink_pass_offline(baseline):
    tool("javac")
    if not JARS.exists():
        pytest.skip("Flink is not installed; run .ci/install-servers")
    checks = Path(__file__).with_name("flink_checks.py")
    line = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short", checks]
    done = run_offline(*line, BASELINE=baseline)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped" not in done.stdout.splitlines()[-1]

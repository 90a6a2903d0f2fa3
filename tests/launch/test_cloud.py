from pathlib import Path

from tests.servers import python_of, run_offline, tool


def test_the_checks_that_need_cloud_libraries_pass_offline(baseline):
    tool("fake-gcs-server")
    checks = Path(__file__).with_name("cloud_checks.py")
    line = [
        python_of("cloud"),
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        "--tb=short",
        checks,
    ]
    done = run_offline(*line, BASELINE=baseline)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped" not in done.stdout.splitlines()[-1]

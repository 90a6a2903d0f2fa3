"""Run by .ci/check-launch, which installs the tools. All of it runs without a network."""

import base64
import json
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from tests.corpus import OPTIONS, outcome
from tests.servers import TOOLS, python_of, run_offline, tool

ROOT = Path(__file__).parents[2]
SCHEDULES = ROOT / "launch/schedules"


def write_recipe(baseline, folder):
    places = {
        "inputs": baseline / "in",
        "tokenizer": baseline / "tokenizer",
        "output": folder / "out",
    }
    (folder / "a recipe.yaml").write_text(json.dumps({**OPTIONS, **places}, default=str))
    return str(folder / "a recipe.yaml")


def write_script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def test_airflow_runs_the_dag_and_goes_on_only_after_a_new_version(baseline, tmp_path):
    (tmp_path / "dags").mkdir()
    shutil.copy(SCHEDULES / "airflow_dag.py", tmp_path / "dags")
    write_script(tmp_path / "tokenloom", f'exec {shlex.quote(sys.executable)} -m tokenloom "$@"')
    parameters = json.dumps({"recipe": write_recipe(baseline, tmp_path)})

    def airflow(*arguments):
        path = f"PATH={tmp_path}:{os.environ['PATH']}"
        settings = {"AIRFLOW_HOME": tmp_path, "AIRFLOW__CORE__LOAD_EXAMPLES": False}
        done = run_offline("env", path, TOOLS / "airflow/bin/airflow", *arguments, **settings)
        assert done.returncode == 0, done.stdout[-5000:] + done.stderr[-5000:]
        return done.stdout + done.stderr

    airflow("db", "migrate")
    for published in True, False:
        log = airflow("dags", "test", "tokenloom_refresh", "--conf", parameters)
        assert f"Condition result is {published}" in log
    assert (tmp_path / "out/LATEST").exists()


def test_gcloud_makes_a_scheduler_job_that_fits_the_schema(tmp_path):
    done = run_offline(
        *("env", f"PATH={TOOLS}/conda/launch/bin:{os.environ['PATH']}"),
        *(sys.executable, "-m", "tests.launch.gcloud_recorder", SCHEDULES / "cloud-scheduler.sh"),
        *("my-project", "europe-west4", "nightly@example.com"),
        CLOUDSDK_CONFIG=tmp_path,
        CLOUDSDK_AUTH_DISABLE_CREDENTIALS=True,
        CLOUDSDK_CORE_CHECK_GCE_METADATA=False,
        CLOUDSDK_CORE_DISABLE_USAGE_REPORTING=True,
        CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK=True,
    )
    assert done.returncode == 0, done.stderr
    parse = "import sys; from google.cloud.scheduler import Job; Job.from_json(sys.argv[1])"
    subprocess.run([python_of("cloud"), "-c", parse, done.stdout], check=True)
    target = json.loads(done.stdout)["httpTarget"]
    assert target["uri"].endswith("/my-project/locations/europe-west4/flexTemplates:launch")
    assert (
        base64.urlsafe_b64decode(target["body"])
        == (SCHEDULES / "cloud-scheduler.json").read_bytes()
    )


def test_the_request_for_a_million_units_is_small(baseline):
    check = "tests/launch/cloud_checks.py::test_the_request_for_very_many_units_is_small"
    done = run_offline(
        python_of("cloud"), "-m", "pytest", "-qs", check, BASELINE=baseline, UNITS=10**6
    )
    print(done.stdout)
    assert done.returncode == 0


def test_a_worker_without_tokenloom_gets_it_from_the_staged_wheel(baseline, tmp_path):
    """The entry point of Beam's own image starts the worker, in an environment of its own."""
    worker = tmp_path / "worker"
    subprocess.run([sys.executable, "-m", "venv", worker], check=True)
    [site] = worker.glob("lib/*/site-packages")
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if "tokenloom" not in path.name and not (site / path.name).exists():
            (site / path.name).symlink_to(path)
    boot = write_script(
        tmp_path / "boot",
        f"cd {worker}; unset PYTHONPATH; export PATH={worker}/bin:$PATH PIP_NO_INDEX=1\n"
        "export RUN_PYTHON_SDK_IN_DEFAULT_ENVIRONMENT=1\n"
        f'exec {tool("container")} --semi_persist_dir={tmp_path} "$@"',
    )
    pool = f"python -m apache_beam.runners.worker.worker_pool_main --container_executable={boot}"
    beside_pool = f'setsid {pool} --service_port=50000 >{tmp_path}/log 2>&1 & "$@"; kill -- -$!'
    done = run_offline(
        *("bash", "-c", beside_pool, "bash", "timeout", "200"),
        *(sys.executable, "-m", "tokenloom", "run", "--recipe", write_recipe(baseline, tmp_path)),
        *("--runner=PrismRunner", f"--prism_location={tool('prism')}"),
        *("--environment_type=EXTERNAL", "--environment_config=localhost:50000"),
    )
    assert (tmp_path / "out/manifest.json").exists(), done.stderr + (tmp_path / "log").read_text()
    assert (site / "tokenloom/pipeline/graph.py").is_file()
    assert outcome(tmp_path / "out") == outcome(baseline / "out")

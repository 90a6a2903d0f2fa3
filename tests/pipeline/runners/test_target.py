import importlib.util
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from apache_beam.runners.portability import job_server

from tests.servers import free_ports
from tokenloom.pipeline.cli import main
from tokenloom.pipeline.options.recipe import Recipe
from tokenloom.pipeline.runners.progress import Progress
from tokenloom.pipeline.runners.remote import RemoteRunner
from tokenloom.pipeline.runners.remote.target import Target
from tokenloom.transforms.core.errors import TokenloomError, UsageError

DATAFLOW = "--runner=DataflowRunner --project=p --region=r --temp_location=gs://b/temp"
CLUSTER = "--runner=FlinkRunner --flink_master=flink.example.com:8081"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--runner=dataflow --project=p", "needs --region REGION and --temp_location"),
        (f"{DATAFLOW} --temp_location=/tmp", "--temp_location must have the form gs://"),
        (f"{DATAFLOW} --template_location=gs://b/t", "Use the Flex Template"),
        (f"{DATAFLOW} --experiments=shared_disk", "/data/a.csv is on this machine"),
        (CLUSTER, "/data/a.csv is on this machine.*shared_disk"),
        (f"{CLUSTER} --environment_type=EXTERNAL", "is on this machine"),
        ("--runner=PortableRunner --job_endpoint=localhost:8099", "is on this machine"),
        ("--runner=PortableRunner", "needs --job_endpoint"),
        ("--runner=FlinkRunner --streaming", "batch job"),
        ("--runner=DaskRunner", "only one branch"),
        ("--runner=FlnkRunner", "Did you mean FlinkRunner"),
    ],
)
def test_a_mistake_is_caught_before_submitting(flags, message):
    with pytest.raises(UsageError, match=message):
        Target(flags.split()).check(["gs://b/out", "/data/a.csv"])


@pytest.mark.parametrize(
    ("flags", "staged"),
    [
        ("--runner=FlinkRunner", False),
        (f"{CLUSTER} --environment_type=LOOPBACK", False),
        (f"{CLUSTER} --experiments=other,shared_disk", True),
        ("--runner=PrismRunner --environment_type=EXTERNAL", True),
        (
            "--runner=PrismRunner --environment_type=PROCESS --extra_package=tokenloom-1.tar.gz",
            False,
        ),
    ],
)
def test_workers_that_share_the_disk_take_paths_and_get_the_package_if_they_need_it(flags, staged):
    engine = Target(flags.split())
    engine.check(["/data/a.csv"])
    assert engine.needs_our_package == staged


@pytest.mark.skipif(bool(importlib.util.find_spec("apitools")), reason="the GCP extra is installed")
def test_dataflow_without_its_libraries_says_what_to_install():
    with pytest.raises(UsageError, match=r"apache-beam\[gcp\]"):
        Target(DATAFLOW.split()).check(["gs://b/out"])


def test_the_command_refuses_before_it_loads_a_tokenizer_or_writes(tmp_path, capsys):
    (tmp_path / "a.txt").write_text("Plum.")
    line = ["run", f"{tmp_path}/a.txt", "--tokenizer=none", f"--output={tmp_path}/out"]
    assert main([*line, *CLUSTER.split()]) == 2
    assert "is on this machine" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_job_server_that_is_not_there_is_one_line(monkeypatch):
    monkeypatch.setattr("tokenloom.pipeline.runners.remote.target._SECONDS_TO_CONNECT", 0.2)
    endpoint = f"127.0.0.1:{free_ports(1)[0]}"
    with pytest.raises(TokenloomError, match=f"No job server answers at {endpoint}"):
        Target(["--runner=PortableRunner", f"--job_endpoint={endpoint}"]).reach_job_server()


@pytest.mark.parametrize(
    ("options", "output", "warned"),
    [
        ({"s3": {"client_kwargs": {"aws_secret_access_key": "hunter2"}}}, "s3://b/out", True),
        ({}, "sftp://ada:hunter2@example.com/out", True),
        ({"s3": {"profile": "training"}, "gs": {"token": "cloud"}}, "s3://b/out", False),
    ],
)
def test_a_secret_that_the_job_would_carry_is_warned_of(options, output, warned, caplog):
    recipe = Recipe(output=output, storage_options=options, beam_options=("--runner=FlinkRunner",))
    RemoteRunner(recipe, [], Progress())
    assert ("Give the workers a role" in caplog.text) == warned
    assert "hunter2" not in caplog.text


def test_a_job_server_starts_in_any_thread_and_leaves_ctrl_c_to_the_driver():
    Target(["--runner=PrismRunner"]).patch_beam()
    handler = signal.getsignal(signal.SIGINT)
    servers = [job_server.StopOnExitJobServer(job_server.EmbeddedJobServer()) for _ in range(2)]
    servers[0].start()
    with ThreadPoolExecutor() as pool:
        pool.submit(servers[1].start).result()
    assert signal.getsignal(signal.SIGINT) is handler


def test_a_job_server_without_java_and_a_flink_that_is_not_there_are_one_line(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(UsageError, match="has no java"):
        Target([*CLUSTER.split(), "--artifacts_dir=/shared"]).check([])
    with pytest.raises(TokenloomError, match=r"No Flink answers at http://127\.0\.0\.1"):
        Target(
            [*CLUSTER.split(), f"--flink_master=127.0.0.1:{free_ports(1)[0]}"]
        ).reach_job_server()

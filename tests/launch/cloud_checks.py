"""Run by test_cloud.py, with Google's libraries and no network. Nothing here reaches a service."""

import io
import json
import logging
import os
import re
import resource
import signal
import threading
import zipfile
from pathlib import Path

import kubernetes_validate
import pytest
import yaml
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.options.pipeline_options_validator import PipelineOptionsValidator
from apache_beam.runners import DataflowRunner
from google.cloud import dataflow, secretmanager

import tokenloom
from tests.corpus import OPTIONS, input_files, outcome
from tests.launch.conftest import cut_archive
from tests.launch.dataflow_mock import DataflowMock, parse, run_staged_graph
from tokenloom.launch.dataflow import template
from tokenloom.pipeline.cli import main
from tokenloom.pipeline.runners.remote.target import Target
from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.storage import File, Storage

LAUNCH = Path(__file__).parents[2] / "launch"
METADATA = json.loads((LAUNCH / "dataflow/metadata.json").read_text())
on_gcs = pytest.mark.parametrize("bucket", ["gs"], indirect=True)


@pytest.fixture
def baseline():
    return Path(os.environ["BASELINE"])


@pytest.fixture
def service(bucket, monkeypatch):
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", bucket.proxy.url)
    with DataflowMock(bucket.client) as mock:
        mock.flags = [
            *("--runner=DataflowRunner", "--project=my-project", "--region=europe-west4"),
            *(f"--temp_location={bucket.url}/temp", "--max_num_workers=7", "--no_auth"),
            f"--dataflow_endpoint=http://localhost:{mock.server_port}",
        ]
        yield mock


@pytest.fixture
def recipe(bucket, baseline):
    bucket.put({f"in/{name}": data for name, data in input_files().items()})
    places = {"inputs": f"{bucket.url}/in", "output": f"{bucket.url}/out"}
    tokenizer = str(baseline / "tokenizer")
    return {**OPTIONS, **places, "tokenizer": tokenizer, "storage_options": bucket.options}


@on_gcs
def test_the_job_request_fits_the_schema_and_its_graph_gives_the_local_rows(
    bucket, service, recipe, baseline, tmp_path
):
    service.refusals = 2
    tokenloom.run(**recipe, beam_options=service.flags)

    [job] = service.jobs
    assert not service.refusals
    assert service.requests[0][1].startswith(
        "/v1b3/projects/my-project/locations/europe-west4/jobs"
    )
    assert job.type_ == dataflow.JobType.JOB_TYPE_BATCH
    assert re.fullmatch("[a-z]([-a-z0-9]*[a-z0-9])?", job.name)
    [pool] = job.environment.worker_pools
    assert pool.autoscaling_settings.max_num_workers == 7
    [wheel] = [package for package in pool.packages if package.name.endswith(".whl")]
    staged = bucket.client.cat_file(wheel.location.removeprefix("storage.googleapis.com/"))
    assert "tokenloom/pipeline/graph.py" in zipfile.ZipFile(io.BytesIO(staged)).namelist()
    assert outcome(bucket.download("out", tmp_path)) == outcome(baseline / "out")


@on_gcs
def test_a_failure_in_a_worker_is_one_line(bucket, service, recipe, caplog):
    bucket.put({"in/b.jsonl.gz": cut_archive()})
    with pytest.raises(TokenloomError, match=f"^{bucket.url}/in/b.jsonl.gz[^\n]*$"):
        tokenloom.run(**recipe | {"unit_size": 1 << 20}, beam_options=service.flags)
    assert len(service.jobs) == 1


@on_gcs
def test_an_interrupt_while_the_job_is_created_cancels_it(service, recipe):
    wanted = []

    def answer(request):
        if request.command == "POST":
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        elif request.command == "PUT":
            wanted.append(parse(dataflow.Job, json.loads(request.body)).requested_state)
        request.reply(200, b'{"id": "1", "currentState": "JOB_STATE_RUNNING"}')

    service.answer = answer
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        tokenloom.run(**recipe, beam_options=service.flags)
    signal.signal(signal.SIGINT, handler)
    assert wanted == [dataflow.JobState.JOB_STATE_CANCELLED]


@on_gcs
def test_the_template_builds_a_job_whose_one_step_publishes_a_version(
    bucket, service, recipe, baseline, tmp_path
):
    (tmp_path / "recipe.yaml").write_text(json.dumps(recipe))
    ours = [f"--recipe={tmp_path}/recipe.yaml", "--spread=false", "--sdk_container_image=our/image"]
    template.main([*ours, *service.flags, f"--template_location={tmp_path}/job.json"])

    job = parse(dataflow.Job, json.loads((tmp_path / "job.json").read_text()))
    [pool] = job.environment.worker_pools
    assert (pool.num_workers, pool.sdk_harness_container_images[0].container_image) == (
        1,
        "our/image",
    )
    assert not service.jobs
    run_staged_graph(job, bucket.client)
    version = bucket.client.cat_file(f"{bucket.url}/out/LATEST").decode().strip()
    assert outcome(bucket.download(f"out/{version}", tmp_path / "out")) == outcome(baseline / "out")


@on_gcs
def test_the_request_for_very_many_units_is_small(bucket, service, recipe, monkeypatch):
    """The listing is made up, and nothing is run. UNITS=1000000 gives the documented figures."""
    units, data = int(os.environ.get("UNITS", 5000)), input_files()["a.jsonl"]
    files_under, read_range, sizes = Storage.files_under, Storage.read_range, []

    def listing(storage, folder, *start):
        if not folder.rstrip("/").endswith("/in"):
            return files_under(storage, folder, *start)
        names = (f"{bucket.url}/in/part-{number:07}.jsonl" for number in range(units))
        return [File(name, len(data), f"{hash(name) % 2**128:032x}") for name in names]

    def reading(storage, file, start, end):
        return data[start:end] if "/in/" in file.url else read_range(storage, file, start, end)

    def measure(job, gcs):
        graph = gcs.size(job.environment.sdk_pipeline_options["options"]["pipelineUrl"])
        sizes.extend([len(dataflow.Job.to_json(job)), graph])

    monkeypatch.setattr(Storage, "files_under", listing)
    monkeypatch.setattr(Storage, "read_range", reading)
    monkeypatch.setattr("tests.launch.dataflow_mock.run_staged_graph", measure)
    with pytest.raises(TokenloomError, match="/work/"):
        tokenloom.run(**recipe | {"unit_size": 1 << 16}, beam_options=service.flags)

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(f"{units:,} units: request {sizes[0]:,} bytes, graph {sizes[1]:,} bytes, peak {peak} MB")
    assert sum(sizes) < 200_000


@on_gcs
def test_doctor_asks_the_service_and_starts_no_job(service, recipe, tmp_path, capsys):
    (tmp_path / "recipe.yaml").write_text(json.dumps(recipe))
    line = ["doctor", f"--recipe={tmp_path}/recipe.yaml", *service.flags]
    assert main(line) == 0
    service.refusals = 1
    assert main(line) == 1
    assert "Dataflow does not list the jobs of my-project" in capsys.readouterr().out
    assert not service.jobs


def test_the_templates_step_logs_each_line_at_once_and_returns_its_failure(
    tmp_path, monkeypatch, caplog
):
    """The command here ends only after its first line has been logged."""
    seen, python = tmp_path / "seen", tmp_path / "python"
    wait = f'timeout 60 sh -c "until [ -e {seen} ]; do sleep .1; done"'
    fail = 'echo "tokenloom: No rows." >&2'
    python.write_text(f'#!/bin/sh\necho "got $HF_TOKEN"\n{wait} && {fail}\nexit 1\n')
    python.chmod(0o755)
    monkeypatch.setattr("sys.executable", str(python))
    caplog.set_level(logging.INFO)
    caplog.handler.addFilter(lambda record: seen.touch() or True)

    class Client:
        def access_secret_version(self, name):
            return secretmanager.AccessSecretVersionResponse(payload={"data": f"{name}\n".encode()})

    monkeypatch.setattr(secretmanager, "SecretManagerServiceClient", Client)
    assert template.drive(["refresh"], "plum") == ["tokenloom: No rows."]
    assert caplog.messages[0] == "got plum"


def test_the_template_hands_on_options_that_beam_and_we_accept():
    given = [
        *("--project=my-project", "--region=europe-west4", "--temp_location=gs://my-bucket/temp"),
        *("--sdk_container_image=our/image", "--machine_type=n2-standard-4", "--no_use_public_ips"),
    ]
    own = ["--job_name=driver", "--template_location=gs://my-bucket/job"]
    flags = template.flags_for_dataflow(PipelineOptions([*given, *own]))
    assert set(flags) == {*given, "--runner=DataflowRunner", "--sdk_location=container"}
    Target(flags).check(["gs://my-bucket/out"])
    options = PipelineOptions([*flags, "--dry_run=true", "--no_auth"])
    assert PipelineOptionsValidator(options, DataflowRunner()).validate() == []


def test_the_metadata_fits_the_schema_and_the_template():
    parameters = parse(dataflow.TemplateMetadata, METADATA).parameters
    taken = {action.dest: action for action in template.build_parser()._actions[1:]}
    assert {each.name for each in parameters} == {*taken, "sdk_container_image"}
    for each in (each for each in parameters if each.name in taken):
        assert each.is_optional != taken[each.name].required
        assert all(re.match(each.regexes[0], choice) for choice in taken[each.name].choices or [])


def test_what_cloud_scheduler_sends_is_a_launch_of_the_template():
    body = json.loads((LAUNCH / "schedules/cloud-scheduler.json").read_text())
    given = parse(dataflow.LaunchFlexTemplateRequest, body).launch_parameter.parameters
    declared = {each["name"]: each for each in METADATA["parameters"]}
    assert {name for name in declared if not declared[name].get("isOptional")} <= set(given)
    for name, value in given.items():
        assert all(re.match(regex, value) for regex in declared[name].get("regexes", []))


def test_the_cron_job_fits_the_schema_of_kubernetes():
    job = yaml.safe_load((LAUNCH / "schedules/cronjob.yaml").read_text())
    kubernetes_validate.validate(job, "1.33", strict=True)
    job["spec"]["concurrencyPolice"] = "Forbid"
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(job, "1.33", strict=True)

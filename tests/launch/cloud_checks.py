"""Run by test_cloud.py, with Google's libraries and no network. Nothing here reaches a service."""

import io
import json
import os
import re
import zipfile
from pathlib import Path

import kubernetes_validate
import pytest
import yaml
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.options.pipeline_options_validator import PipelineOptionsValidator
from apache_beam.runners import DataflowRunner
from google.cloud import dataflow

import tokenloom
from tests.corpus import OPTIONS, input_files, outcome
from tests.launch.dataflow_mock import DataflowMock, parse, run_staged_graph
from tokenloom.launch.dataflow import template
from tokenloom.pipeline.runners.remote.engine import Engine
from tokenloom.transforms.core.errors import TokenloomError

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
    tokenizer = str(baseline / "out/tokenizer")
    return {**OPTIONS, **places, "tokenizer": tokenizer, "storage_options": bucket.options}


@on_gcs
def test_the_job_request_fits_the_schema_and_its_graph_gives_the_local_rows(
    bucket, service, recipe, baseline, tmp_path
):
    tokenloom.run(**recipe, beam_options=service.flags)

    [job] = service.jobs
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
    bucket.put({"in/b.jsonl.gz": input_files()["b.jsonl.gz"][:-20]})
    with pytest.raises(TokenloomError, match=f"^{bucket.url}/in/b.jsonl.gz[^\n]*$"):
        tokenloom.run(**recipe, beam_options=service.flags)
    assert len(service.jobs) == 1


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


def test_the_template_hands_on_options_that_beam_and_we_accept():
    given = [
        *("--project=my-project", "--region=europe-west4", "--temp_location=gs://my-bucket/temp"),
        *("--sdk_container_image=our/image", "--machine_type=n2-standard-4", "--no_use_public_ips"),
    ]
    own = ["--job_name=driver", "--template_location=gs://my-bucket/job"]
    flags = template.flags_for_dataflow(PipelineOptions([*given, *own]))
    assert set(flags) == {*given, "--runner=DataflowRunner", "--sdk_location=container"}
    Engine(flags).check(["gs://my-bucket/out"])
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

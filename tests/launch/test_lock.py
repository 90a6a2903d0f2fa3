import importlib.metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tokenloom.pipeline.runners.patches import TESTED

LAUNCH = Path(__file__).parents[2] / "launch"
LOCKED = dict(
    line.split("==") for line in (LAUNCH / "requirements.txt").read_text().split("\n")[1:-1]
)


def test_the_lock_meets_every_requirement_of_the_image():
    """After a change to setup.py, run launch/lock."""
    for it in map(Requirement, importlib.metadata.requires("tokenloom")):
        if not it.marker or any(it.marker.evaluate({"extra": e}) for e in ("near-dedup", "s3")):
            assert LOCKED[canonicalize_name(it.name)] in it.specifier, it


def test_the_image_has_the_beam_that_the_patches_were_tested_with():
    beam = LOCKED["apache-beam"]
    assert f"ARG BEAM_VERSION={beam}\n" in (LAUNCH / "Dockerfile").read_text()
    assert f"apache-beam {beam.rpartition('.')[0]} " in TESTED

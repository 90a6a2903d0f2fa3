import importlib.metadata
import re
import subprocess
import sys
import zipfile
from pathlib import Path

from tokenloom.pipeline.runners.remote import wheel
from tokenloom.pipeline.runners.remote.wheel import write_wheel

ROOT = Path(__file__).parents[3]
REPACK = """
import sys
sys.path.insert(0, sys.argv[1])
from tokenloom.pipeline.runners.remote import wheel
assert wheel.__file__.startswith(sys.argv[1])
print(wheel.write_wheel(sys.argv[2], with_requirements=False))
"""


def package_files(path):
    with zipfile.ZipFile(path) as opened:
        return {name: opened.read(name) for name in opened.namelist() if "dist-info" not in name}


def test_pip_installs_the_wheel_and_the_installed_package_packs_itself_again(tmp_path):
    first, site = write_wheel(tmp_path, with_requirements=True), tmp_path / "site"
    install = ["install", "--quiet", "--no-deps", "--no-index", "--no-compile", "--target", site]
    subprocess.run([sys.executable, "-m", "pip", *install, first], check=True)
    (tmp_path / "again").mkdir()
    again = subprocess.check_output(
        [sys.executable, "-c", REPACK, site, tmp_path / "again"], text=True
    )
    files = package_files(first)
    assert package_files(again.strip()) == files
    for folder in "pipeline", "transforms":
        for path in (ROOT / folder).rglob("*.py"):
            assert files[f"tokenloom/{path.relative_to(ROOT)}"] == path.read_bytes()


def test_every_library_that_a_transform_imports_is_pinned_to_the_drivers_version(tmp_path):
    with zipfile.ZipFile(write_wheel(tmp_path, with_requirements=True)) as opened:
        opened.extractall(tmp_path / "site")
    [built] = importlib.metadata.distributions(path=[str(tmp_path / "site")])
    source = "\n".join(path.read_text() for path in (ROOT / "transforms").rglob("*.py"))
    imported = set(
        re.findall(
            r"^ *(?:import (?=[\w.]+(?: as \w+)?$)|from (?=[\w.]+ import))(\w+)", source, re.M
        )
    )
    # Only a vision model without a rule needs transformers, and its workers an image of their own.
    libraries = imported - {*sys.stdlib_module_names, "tokenloom", "apache_beam", "transformers"}
    providers = importlib.metadata.packages_distributions()
    pins = {line.partition(";")[0] for line in built.requires}
    assert "pyarrow" in libraries
    for name in (
        providers[each][0].lower().replace("_", "-") for each in libraries & set(providers)
    ):
        assert f"{name}=={importlib.metadata.version(name)}" in pins


def test_a_driver_without_the_fast_encoders_still_asks_its_linux_workers_for_them(monkeypatch):
    installed = wheel.installed_version
    monkeypatch.setattr(
        wheel, "installed_version", lambda name: None if "token" in name else installed(name)
    )
    monkeypatch.setattr("platform.machine", lambda: "riscv64")
    for name in ("fastokens", "gigatoken"):
        marker = wheel.worker_requirements()[name].marker
        assert marker.evaluate({"sys_platform": "linux", "platform_machine": "x86_64"})
        assert not marker.evaluate({"sys_platform": "linux", "platform_machine": "riscv64"})

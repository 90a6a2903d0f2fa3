"""Installs one import name, `tokenloom`, with the three top-level folders mapped into it."""

from pathlib import Path

from setuptools import find_packages, setup

MAPPED = ("pipeline", "transforms", "launch")
HERE = Path(__file__).parent

# The links in tokenloom/ serve mypy and pytest. Builds use this mapping, which also works in a
# clone without symlinks.
own = find_packages(
    include=["tokenloom", "tokenloom.*"], exclude=[f"tokenloom.{name}*" for name in MAPPED]
)
mapped = [f"tokenloom.{name}" for name in find_packages(include=[f"{name}*" for name in MAPPED])]

setup(
    name="tokenloom",
    version="0.2.0",
    description="Instruction, chat and preference records to training-ready token shards",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.11",
    packages=own + mapped,
    package_dir={"tokenloom": "tokenloom", **{f"tokenloom.{name}": name for name in MAPPED}},
    package_data={"": ["py.typed", "*.jinja", "*.html", "*.css", "*.js", "*.json", "*.txt"]},
    entry_points={"console_scripts": ["tokenloom = tokenloom.pipeline.cli:main"]},
    install_requires=[
        "aiohttp>=3.9",
        # The local runner patches private names of Beam: see pipeline/runners/patches.py.
        "apache-beam>=2.76,<2.79",
        "cloudpickle>=3.0",
        "filelock>=4.7",
        "fsspec>=2026.2",
        "gcsfs>=2026.2",
        "huggingface-hub>=1.31",
        "jinja2>=3.1.6",
        "msgspec>=0.19",
        "numpy>=2.0",
        "openpyxl>=3.1.5",
        "packaging>=24",
        "pyarrow>=21",
        "pyyaml>=6.0.1",
        "requests>=2.31",
        "rich>=13.9",
        # 0.2.3 needs a newer protobuf than Beam allows.
        "sentencepiece>=0.2.1,<0.2.2",
        "tenacity>=9.0",
        # 1.0 has another API, and gives no offsets.
        "tokenizers>=0.23.1,<1",
        "transformers>=5.20,<6",
        "xxhash>=3.5",
        "zstandard>=0.23",
        # Only where they have wheels. Elsewhere the reference encoder does the work.
        "fastokens>=0.3.5,<0.4; sys_platform == 'linux' and platform_machine in 'x86_64 aarch64'",
        "gigatoken>=0.10,<0.11; sys_platform == 'linux' and platform_machine in 'x86_64 aarch64'",
    ],
    extras_require={
        "near-dedup": ["rensa>=0.5,<0.6"],
        "s3": ["s3fs>=2026.2"],
        "torch": ["torch>=2.6"],
        "trl": ["torch>=2.6", "trl>=1.20,<1.21"],
        "benchmark": ["tokenloom[trl]", "datasets", "datatrove", "orjson"],
        "test": [
            "tokenloom[near-dedup,s3,trl]",
            "build",
            "datasets",
            "duckdb>=1.1,<2",
            "hypothesis",
            "mypy",
            "playwright",
            "polars",
            "psutil",
            "pytest",
            "pytest-xdist",
            "ruff",
            "types-openpyxl",
            "types-PyYAML",
        ],
    },
)

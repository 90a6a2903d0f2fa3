"""Installs one import name, `tokenloom`, with the three top-level folders mapped into it."""

from pathlib import Path

from setuptools import find_packages, setup

MAPPED = ("pipeline", "transforms", "launch")
HERE = Path(__file__).parent
# Where the fast encoders have wheels. Elsewhere the reference encoder does the work.
HAS_WHEELS = "sys_platform in 'linux darwin' and platform_machine in 'x86_64 aarch64 arm64'"

# The links in tokenloom/ serve mypy and pytest. Builds use this mapping, which also works in a
# clone without symlinks.
own = find_packages(
    include=["tokenloom", "tokenloom.*"], exclude=[f"tokenloom.{name}*" for name in MAPPED]
)
mapped = [f"tokenloom.{name}" for name in find_packages(include=[f"{name}*" for name in MAPPED])]

setup(
    name="tokenloom",
    version="0.3.0",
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
        "apache-beam>=2.75,<2.79",
        "cloudpickle>=3.0",
        "fsspec>=2025.3",
        "gcsfs>=2025.3",
        "google-re2>=1.1",
        "huggingface-hub>=1.6",
        "jinja2>=3.1.6",
        "msgspec>=0.19",
        "numpy>=1.26",
        "openpyxl>=3.1.5",
        "packaging>=22",
        "pyarrow>=21",
        "pyyaml>=6.0.1",
        "requests>=2.32.4",
        "rich>=13.9",
        # 0.2.3 needs a newer protobuf than Beam allows.
        "sentencepiece>=0.2,<0.2.3",
        "tenacity>=8.2",
        # 1.0 has another API, and gives no offsets.
        "tokenizers>=0.22.1,<1",
        # Earlier releases build some tokenizers, such as SmolLM2's, with other ids.
        "transformers>=5.4,<6",
        "xxhash>=3.4.1",
        "zstandard>=0.22",
        f"fastokens>=0.3.5,<0.4; {HAS_WHEELS}",
        f"gigatoken>=0.10,<0.11; {HAS_WHEELS}",
    ],
    extras_require={
        # transformers builds most processors on torchvision, and SmolVLM2's on num2words.
        "images": [
            "num2words>=0.5.14",
            "pillow>=11.3",
            "torch>=2.6",
            "torchvision>=0.21",
            "transformers>=5.27",
        ],
        "near-dedup": ["rensa>=0.5,<0.6"],
        "s3": ["s3fs>=2025.3"],
        "torch": ["torch>=2.6"],
        "trl": ["torch>=2.6", "transformers>=5.20", "trl>=1.20,<1.21"],
        "benchmark": ["tokenloom[images,trl]", "datasets", "datatrove", "orjson"],
        "test": [
            "tokenloom[images,near-dedup,s3,trl]",
            "build",
            "datasets",
            "duckdb>=1.1,<2",
            "hypothesis",
            "mypy",
            "playwright",
            "polars",
            "psutil",
            "pytest",
            "pytest-xdist>=3.8",
            "ruff",
            "types-openpyxl",
            "types-PyYAML",
        ],
    },
)

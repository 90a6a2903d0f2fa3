"""report.html: one file that needs no network. The same output gives the same bytes."""

import base64
import dataclasses
import functools
import hashlib
import heapq
import importlib
from importlib.resources import files

import jinja2
from markupsafe import Markup

from tokenloom.pipeline.output.draft import Draft
from tokenloom.pipeline.output.manifest import Manifest, OutputStats, SourceStats
from tokenloom.pipeline.preview.rows import common_start
from tokenloom.pipeline.preview.tokens import Vocabulary
from tokenloom.pipeline.report.charts import candidates_of, charts_of
from tokenloom.pipeline.report.comparison import changes
from tokenloom.pipeline.report.mix import MIX_HEADER, mix_caption, mix_lines
from tokenloom.pipeline.report.samples import reject_examples, sample_images, sample_rows
from tokenloom.pipeline.report.summary import describe_output, notice_lines
from tokenloom.pipeline.terminal import by_count, counted, share
from tokenloom.transforms.core.errors import printable
from tokenloom.transforms.encoders.loading import load_encoders
from tokenloom.transforms.encoders.staged import StagedTokenizer
from tokenloom.transforms.storage import Storage

_MOST_LISTED = 30
_MOST_CHARACTERS = 600


def render_report(
    manifest: Manifest,
    draft: Draft,
    earlier: OutputStats | None,
    staged: StagedTokenizer,
    storage: Storage,
) -> str:
    stats = draft.stats
    vocabulary = Vocabulary(load_encoders(staged, storage).reference.backend)
    charts = charts_of(manifest.task, stats)
    name_of = functools.partial(_short_name, folder=_shared_folder(list(stats.sources)))
    return _template().render(
        manifest=manifest,
        stats=stats,
        summary=list(describe_output(manifest, stats)),
        warnings=[it.message for it in stats.notices if it.level == "warning"],
        notes=[text for label, text in notice_lines(stats.notices, stats) if label == "Note"],
        charts=charts,
        chart_data=[dataclasses.asdict(chart) for chart in charts],
        candidates=candidates_of(manifest, stats),
        changes=changes(earlier, stats) if earlier and earlier != stats else [],
        labels=by_count(stats.labels)[:_MOST_LISTED],
        mix_header=MIX_HEADER,
        mix_caption=mix_caption(manifest),
        mix=mix_lines(manifest, stats),
        sources=_largest(stats.sources),
        rejected=by_count(stats.rejected),
        examples=reject_examples(stats.rejected, draft.rejects()),
        samples=sample_rows(manifest, draft, vocabulary, storage),
        images=sample_images(manifest, draft, vocabulary, storage),
        name_of=name_of,
    )


def preload_report(staged: StagedTokenizer, storage: Storage) -> None:
    """Loads what the report and the summary need, which a driver can do while it waits."""
    load_encoders(staged, storage)
    _template()
    importlib.import_module("rich.table")


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_as_text,
    )
    environment.filters["number"] = "{:,}".format
    licence = _asset("vendor/uPlot-LICENSE.txt")
    script = f"/*\n{licence}*/\n{_asset('vendor/uPlot.iife.min.js')}\n{_asset('report.js')}"
    shared = {
        "style": Markup(_asset("vendor/uPlot.min.css") + _asset("report.css")),
        "script": Markup(script),
        # The page's policy lets this one script run, and nothing load.
        "script_hash": Markup(base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()),
        "counted": counted,
        "share": share,
    }
    return environment.from_string(_asset("report.html"), shared)


def _asset(path: str) -> str:
    return files("tokenloom.pipeline.report").joinpath(path).read_text(encoding="utf-8")


def _as_text(value: object) -> object:
    """Every string that the page prints is of bounded size, with control characters spelled out."""
    if not isinstance(value, str) or isinstance(value, Markup):
        return value
    clipped = value if len(value) <= _MOST_CHARACTERS else f"{value[:_MOST_CHARACTERS]}…"
    return "↵\n".join(map(printable, clipped.split("\n")))


def _largest(sources: dict[str, SourceStats]) -> list[tuple[str, SourceStats]]:
    return heapq.nlargest(_MOST_LISTED, sources.items(), key=lambda item: item[1].tokens)


def _shared_folder(names: list[str]) -> str:
    folders = [name.split("/")[:-1] for name in names] or [[]]
    first, last = min(folders), max(folders)
    return "/".join(first[: common_start(first, last)])


def _short_name(name: str, folder: str) -> str:
    """A file without the folder that all sources share, if there is one."""
    return name.removeprefix(f"{folder}/") if folder else name

"""`tokenloom stats`."""

import argparse
from typing import Any

from rich.bar import Bar
from rich.table import Column, Table

from tokenloom.pipeline.notices.of_output import stored_notices
from tokenloom.pipeline.output.folder import Output
from tokenloom.pipeline.output.manifest import OutputStats, to_json
from tokenloom.pipeline.report.charts import Distribution, edges_for
from tokenloom.pipeline.report.comparison import changes
from tokenloom.pipeline.report.summary import describe_output, notice_lines, summary_text
from tokenloom.pipeline.terminal import open_console, share, table
from tokenloom.transforms.storage import redact

_MOST_BARS = 20
_BAR_WIDTH = 32


def main(arguments: argparse.Namespace, options: dict[str, Any]) -> int:
    outputs = [Output.open(folder) for folder in (arguments.folder, arguments.other) if folder]
    if arguments.json:
        first, *second = (output.stats() for output in outputs)
        print(to_json({"first": first, "second": second[0]} if second else first).decode(), end="")
    elif len(outputs) == 1:
        _describe(outputs[0])
    else:
        _compare(*outputs)
    return 0


def _describe(output: Output) -> None:
    console, manifest, stats = open_console(), output.manifest, output.stats()
    notices = notice_lines(stored_notices(manifest, stats), stats)
    print(summary_text(manifest, stats, [*describe_output(manifest, stats)], notices), end="\n\n")
    console.print(_histogram(stats, draws_blocks=not console.options.ascii_only))


def _histogram(stats: OutputStats, draws_blocks: bool) -> Table:
    before = stats.lengths["before"]
    lengths, edges = Distribution(before.histogram), edges_for(before, before, _MOST_BARS)
    bars = list(zip(edges[:-1], edges[1:], lengths.bins(edges), strict=True))
    if beyond := lengths.rows - lengths.up_to(edges[-1]):
        bars.append((edges[-1], before.max, beyond))
    tallest = max(1, *(rows for _, _, rows in bars))
    chart = _table("Uncut length", "Rows", "Covered", "")
    for start, end, rows in bars:
        if end >= before.min:
            bar = Bar(tallest, 0, rows, width=_BAR_WIDTH, color="green")
            chart.add_row(
                f"{start + 1:,} to {end:,}" if end > start + 1 else f"{end:,}",
                f"{rows:,}",
                share(lengths.up_to(end), lengths.rows),
                bar if draws_blocks else ("#" * (_BAR_WIDTH * rows // tallest)).ljust(_BAR_WIDTH),
            )
    return chart


def _compare(first: Output, second: Output) -> None:
    console = open_console()
    lines = [("First", redact(first.folder)), ("Second", redact(second.folder))]
    old, new = _settings(first), _settings(second)
    for name in old:
        if name in new and old[name] != new[name]:
            lines.append(("Differs", f"{name}: {old[name]} -> {new[name]}"))
    print(table(lines), end="\n\n")
    figures = _table("", "First", "Second", "Change")
    figures.columns[0].justify = "left"
    for change in changes(first.stats(), second.stats()):
        figures.add_row(change.name, f"{change.before:,}", f"{change.after:,}", change.text)
    console.print(figures)


def _settings(output: Output) -> dict[str, object]:
    recipe = {name: value for name, value in output.manifest.recipe.items() if name != "output"}
    tokenizer = output.manifest.tokenizer
    return recipe | {
        "vocabulary": tokenizer.vocabulary_fingerprint[:8],
        "template": tokenizer.template_fingerprint[:8],
    }


def _table(*headers: str) -> Table:
    columns = (Column(header, justify="right") for header in headers)
    return Table(*columns, box=None, pad_edge=False, header_style="dim")

"""The warnings about one source among several, and how any notice comes to name its source."""

import re
from collections.abc import Iterable, Iterator, Mapping

import msgspec

from tokenloom.pipeline.options.recipe import Recipe, flag_of
from tokenloom.pipeline.output.draft import Draft
from tokenloom.pipeline.output.manifest import OutputStats, SourceStats
from tokenloom.pipeline.publish.gates import first_rejects, why_empty
from tokenloom.pipeline.terminal import listed, reasons_of, share
from tokenloom.transforms.core.notices import Notice, allowing, warning
from tokenloom.transforms.core.rejects import Reject


def notices_of_sources(
    draft: Draft, recipe: Recipe, earlier: OutputStats | None
) -> Iterator[Notice]:
    """Warns of each source that is faulty, empty or far smaller than in the `earlier` output."""
    lacking = {}
    for name, source in recipe.sources.items():
        stats = draft.stats.sources[name]
        # A rate of its own is a gate, which the source has to meet.
        is_judged = "max_reject_rate" not in source.options
        is_faulty = is_judged and stats.faulty > recipe.max_reject_rate * stats.records_read
        if is_faulty or not (stats.usable_records or 0 in (source.weight, source.budget)):
            lacking[name] = is_faulty
    first = first_rejects(draft.rejects(), {name: draft.stats.sources[name] for name in lacking})
    for name, source in recipe.sources.items():
        stats, found = draft.stats.sources[name], list[Notice]()
        if earlier and name in earlier.sources:
            found += _shrank(name, earlier.sources[name], stats)
        if recipe.where and source.options.get("where") not in (None, recipe.where):
            found.append(_where_replaced(name))
        if lacking.get(name):
            found.append(_mostly_rejected(name, stats, first[name]))
        elif name in lacking:
            found.append(warning("empty_source", why_empty(name, stats, first.get(name))))
        yield from allowing(recipe.of_source(name).allow_warning, found)


def _where_replaced(name: str) -> Notice:
    return warning(
        "where_replaced",
        f"The source {name} has its own where, so the recipe's where does not apply to it. "
        "To leave records out of every source, as in an erasure, use exclude. Otherwise "
        "move the recipe's where into the sources that need it.",
    )


def _mostly_rejected(name: str, stats: SourceStats, first: Reject) -> Notice:
    rate = -(-100 * stats.faulty // stats.records_read) / 100
    return warning(
        "source_mostly_rejected",
        f"In the source {name}: {share(stats.faulty, stats.records_read)} of the records are "
        f"faulty ({stats.faulty:,} of {stats.records_read:,}). "
        f"They are left out. Mend them, or accept that with max_reject_rate: {rate:g} in this "
        f"source. The first: {first.located}",
    )


def _shrank(name: str, old: SourceStats, new: SourceStats) -> Iterator[Notice]:
    if new.usable_records < old.usable_records / 2:
        reasons = f" Left out: {reasons_of(new.rejected)}." if new.rejected else ""
        yield warning(
            "source_shrank",
            f"In the source {name}: the usable records fell from {old.usable_records:,} to "
            f"{new.usable_records:,}, and those read went from {old.records_read:,} to "
            f"{new.records_read:,}.{reasons} If no change of yours explains that, check its input.",
        )


def naming_sources(found: Mapping[str | None, Iterable[Notice]], recipe: Recipe) -> list[Notice]:
    """Each source's notices, with its name in front. Sources with the same notice share it."""
    sources: dict[Notice, list[str | None]] = {}
    for name, notices in found.items():
        for notice in notices:
            sources.setdefault(notice, []).append(name)
    if not recipe.sources:
        return list(sources)
    return [_named(notice, names, recipe) for notice, names in sources.items()]


def _named(notice: Notice, sources: list[str | None], recipe: Recipe) -> Notice:
    names = [name for name in sources if name is not None]
    places = [f"source{'s' * (len(names) > 1)} {listed(names, 12)}"] if names else []
    places += ["splits"] if None in sources else []
    message = f"In the {' and the '.join(places)}: {notice.message}"
    # A flag that the message suggests would lose against the source's own value.
    flags = set(re.findall(r"--[a-z-]+", notice.message))
    own = {
        key: None
        for name in names
        for key, value in recipe.sources[name].options.items()
        if flag_of(key) in flags and not isinstance(value, dict | tuple)
    }
    if own and notice.level == "warning":
        message += f" Change {listed(own)} in the source, where it wins over a flag."
    return msgspec.structs.replace(notice, message=message)

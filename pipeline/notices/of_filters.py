"""The notices that say what `--exclude` left out, and where a filter has had no effect."""

from collections import Counter
from collections.abc import Iterator

from tokenloom.pipeline.plan.plan import Plan
from tokenloom.pipeline.stages.tokenize import TokenizedUnits
from tokenloom.pipeline.terminal import counted, listed
from tokenloom.transforms.core.notices import Notice, note, warning
from tokenloom.transforms.shaping import EXCLUDE_FOUND, EXCLUDE_LACKING, EXCLUDED, FILTERED_BY_WHERE

# The counters of the workers, by source. The plain inputs are under None.
_Counters = dict[str | None, Counter[str]]


def notices_of_filters(tokenized: TokenizedUnits, plan: Plan) -> Iterator[Notice]:
    counters = {name: Counter(it.counters) for name, it in tokenized.by_source.items()}
    yield from notices_of_comparisons(plan)
    yield from _of_where(counters, plan)
    if plan.recipe.exclude and counters:
        yield from _of_exclude(counters, plan)


def notices_of_comparisons(plan: Plan) -> Iterator[Notice]:
    """Warns of each `where` that compares text with a number, judging by the sample."""
    for name, where in _wheres(plan).items():
        yield from _mismatches(name, where, plan)


def _wheres(plan: Plan) -> dict[str | None, str | bytes]:
    return {it.source: it.shaping.where for it in plan.inputs.grouped if it.shaping.where}


def _of_where(counters: _Counters, plan: Plan) -> Iterator[Notice]:
    wheres = _wheres(plan)
    effective = {wheres[name] for name, it in counters.items() if it[FILTERED_BY_WHERE]}
    idle = [name for name, where in wheres.items() if where not in effective]
    if idle:
        message = f"--where{_in_sources(idle)} filtered out no record: it is true of them all."
        yield note("where_filters_nothing", message)


def _mismatches(source: str | None, where: str | bytes, plan: Plan) -> Iterator[Notice]:
    """Warns of text compared with a number. No value is quoted: it may be an erased id."""
    if not isinstance(where, str):
        return
    from tokenloom.transforms.shaping.fields import never_equal

    heads = (head for head in plan.sample.heads if head.input.source == source)
    records = [record for head in heads for record in head.raw.values]
    for field, holds_text in never_equal(where, records):
        problem = (
            "holds text, with a number. Put the number in quotes"
            if holds_text
            else "holds a number, with text. Leave out the quotes"
        )
        yield warning(
            "where_never_equal",
            f"--where{_in_sources([source])} compares {field}, which {problem}: as it is, the two "
            "are never equal, and the comparison filters out no record by its value.",
        )


def _of_exclude(counters: _Counters, plan: Plan) -> Iterator[Notice]:
    total = sum(counters.values(), Counter[str]())
    by_source = [f"{it[EXCLUDED]:,} in {name}" for name, it in counters.items() if name]
    details = f": {listed(by_source, 12)}" if by_source and total[EXCLUDED] else ""
    message = f"--exclude left out {counted(total[EXCLUDED], 'record')}{details}."
    if isinstance(plan.recipe.exclude, str):
        from tokenloom.transforms.shaping.exclusion import exclusion

        fields = [".".join(path) for path in exclusion(plan.recipe.exclude).paths]
        if unknown := [it for it in fields if not total[EXCLUDE_FOUND + it]]:
            yield warning(
                "exclude_field_unknown",
                f"--exclude reads {listed(unknown)}, which no record has, so that part of it "
                "excludes nothing. Spell the field as the input does, before any --map or --set.",
            )
        if count := total[EXCLUDE_LACKING]:
            places = [
                f"{it[EXCLUDE_LACKING]:,} in {name or 'the splits'}"
                for name, it in counters.items()
                if it[EXCLUDE_LACKING] and plan.recipe.sources
            ]
            message += f" It finds none of its fields in {counted(count, 'record')}"
            message += f": {listed(places, 12)}." if places else "."
    yield note("excluded", message)


def _in_sources(sources: list[str | None]) -> str:
    """
    >>> _in_sources(["chats"]), _in_sources([None])
    (' in the source chats', '')
    """
    names = [name for name in sources if name]
    return f" in the source{'s' * (len(names) > 1)} {listed(names, 12)}" if names else ""

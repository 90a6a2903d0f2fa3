import random
import re

import pytest

from tests.transforms.readers.reading import ROUNDS, as_csv


def spark(cell, separator):
    if not re.search(f'["\n{separator}]', cell):
        return cell
    return '"' + re.sub(r'["\\]', r"\\\g<0>", cell) + '"'


def mysql_enclosed(cell, separator):
    return '"' + re.sub(r'["\\\n]', r"\\\g<0>", cell) + '"'


def mysql_bare(cell, separator):
    return re.sub(rf"[\\\n{separator}]", r"\\\g<0>", cell)


QUOTED = ['Say "hi"\nyes, no\nend', 'A nail of 5"\nor, else', '5"', '"', '"a", "b"', '{"a": ""}']


@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize(
    ("write", "cell"),
    [
        *((write, cell) for write in (spark, mysql_enclosed) for cell in QUOTED),
        *((mysql_bare, cell) for cell in ("one\ntwo", "a,b\tc", 'say "hi"\nnow')),
    ],
)
def test_a_table_with_backslash_escapes_is_refused_at_the_row(folder, separator, write, cell):
    for below in ([], [["e", "f"], ["g,\th", "i"]]):
        rows = [["prompt", "completion"], ["a", "b"], ["C:\\dir\\", cell], *below]
        text = "".join(separator.join(write(it, separator) for it in row) + "\n" for row in rows)
        for unit_size in (1, 20, 1000):
            refusal = folder.refusal("a.csv", text, unit_size=unit_size)
            assert refusal.startswith(", line 3: this row escapes")


def test_an_escape_is_found_far_below_the_start(folder):
    text = "prompt,completion\n" + "a,b\n" * 30_000 + 'c,"5\\"\nd, e"\n'
    assert folder.refusal("a.csv", text, unit_size=50_000).startswith(", line 30002: this row")


@pytest.mark.slow
@pytest.mark.parametrize("separator", ",\t")
def test_backslashes_in_a_standard_table_are_text(folder, separator):
    generator = random.Random(0)

    def cell():
        return "".join(generator.choices(["\\", '\\"', '"', separator, "\n", "a"], k=3))

    for _ in range(ROUNDS):
        records = [{"prompt": "a" + cell(), "completion": cell()} for _ in range(4)]
        result = folder.read("a.csv", as_csv(records, delimiter=separator), unit_size=30)
        # A TSV's row may be rejected as ambiguous.
        assert result.values == records or (separator == "\t" and result.rejects)


def test_backslashes_in_a_tsv_without_quoting_are_text(folder):
    cells = ['He said \\"hi\\"', '{"a": "\\"b\\""}', "meh :\\", '"Hi," I said']
    text = "text\tlabel\n" + "".join(f"{cell}\t1\n" for cell in cells)
    assert [value["text"] for value in folder.clean("a.tsv", text)] == cells

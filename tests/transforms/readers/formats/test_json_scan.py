import random

import pytest

from tests.transforms.readers.reading import ROUNDS
from tokenloom.transforms.readers.formats import json_scan


def plain_loop(data):
    spans, depth, start = [], 0, 0
    in_string = is_escaped = False
    for offset, character in enumerate(data.decode()):
        if character == '"' and not is_escaped:
            in_string = not in_string
        elif character in "{[" and not in_string:
            start, depth = start if depth else offset, depth + 1
        elif character in "}]" and not in_string:
            if not depth:
                return spans, offset
            depth -= 1
            spans += [] if depth else [(start, offset + 1)]
        is_escaped = character == "\\" and not is_escaped
    return spans, None


@pytest.mark.slow
@pytest.mark.parametrize("slab", [1, 2, 7, 1 << 18])
def test_the_scanner_agrees_with_a_plain_loop_on_any_bytes(monkeypatch, slab):
    monkeypatch.setattr(json_scan, "_SLAB", slab)
    generator = random.Random(slab)
    for _ in range(ROUNDS * 2):
        data = bytes(generator.choices(b'{{[[}]""\\\\\\a,\n;=', k=generator.randrange(50)))
        found = json_scan.find_containers(data)
        assert (list(zip(found.starts, found.ends, strict=True)), found.stop) == plain_loop(data)

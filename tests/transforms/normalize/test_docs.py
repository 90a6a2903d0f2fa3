import re
from pathlib import Path

from tokenloom.transforms.core.rejects import NOT_FAULTY, Reason


def test_the_page_lists_every_reason_and_whether_it_is_faulty():
    page = (Path(__file__).parents[3] / "docs/inputs/records.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (`[\w`, ]+`) \| (yes|no) \|", page, re.M)
    listed = {name: is_faulty for names, is_faulty in rows for name in re.findall(r"\w+", names)}
    assert listed == {reason: "no" if reason in NOT_FAULTY else "yes" for reason in Reason}

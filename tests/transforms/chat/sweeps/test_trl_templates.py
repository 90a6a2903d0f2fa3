import pytest

from tests.templates import stock_names
from tests.transforms.chat.sweeps.page import shown
from tests.transforms.chat.sweeps.trl_templates import UNEXPLAINED, outcome, report

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", stock_names())
def test_a_stock_template_is_right_or_refused_with_cause(name):
    verdicts, findings = outcome(name)
    assert verdicts[0] == "right"
    assert not [verdict for verdict in verdicts if verdict.startswith("WRONG")]
    assert UNEXPLAINED not in findings


def test_the_page_shows_the_results_of_today():
    assert shown("trl") == report()

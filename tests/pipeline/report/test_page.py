"""The report in a real browser."""

import itertools
import re
import shutil

import msgspec
import pytest

import tokenloom
from tests.models import GPT2
from tests.pipeline.outputs import PAIRS, SHAPES
from tests.pipeline.running import write_jsonl
from tokenloom.pipeline.output.draft import Draft, DraftShard
from tokenloom.pipeline.output.folder import Output
from tokenloom.pipeline.output.manifest import SourceStats
from tokenloom.pipeline.plan.tokenizer.staging import stage_tokenizer
from tokenloom.pipeline.report.page import render_report
from tokenloom.transforms.core.rejects import Reason, Reject

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
# For each chart, how many pixels have the colour of the line "as written".
DRAWN = """() => [...document.querySelectorAll("canvas")].map((canvas) => {
  const key = getComputedStyle(document.querySelector(".key.after"), "::before").backgroundColor;
  const wanted = key.match(/\\d+/g).map(Number);
  const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
  copy.drawImage(canvas, 0, 0);
  const { data } = copy.getImageData(0, 0, canvas.width, canvas.height);
  let count = 0;
  for (let at = 0; at < data.length; at += 4)
    count += wanted.every((value, channel) => Math.abs(data[at + channel] - value) < 12);
  return count;
})"""
LUMINANCES = """() => ["color", "backgroundColor"].map((name) =>
  getComputedStyle(document.body)[name].match(/\\d+/g).reduce((a, b) => a + +b, 0) / 765)"""


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH")
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=QUIET)
        yield browser
        browser.close()


@pytest.fixture
def visit(browser):
    """Opens a report, and in the end fails if the page complained or asked for anything."""
    page, events = browser.new_page(offline=True), []
    for kind in ("console", "pageerror", "dialog"):
        page.on(kind, lambda event: events.append(str(event)))
    page.on("request", lambda it: it.url.endswith("/report.html") or events.append(it.url))

    def visit(folder):
        page.goto((folder / "report.html").as_uri())
        return page

    yield visit
    page.close()
    assert events == []


def cells(page, section):
    rows = page.locator(f"#{section} tr").all_inner_texts()
    return [[cell.strip() for cell in row.split("\t")] for row in rows[1:]]


@pytest.mark.parametrize("name", SHAPES)
def test_every_shape_of_output_has_charts_and_rows_and_fits_a_phone(visit, made, name):
    page = visit(made(name))
    for width in (1200, 360):
        page.set_viewport_size({"width": width, "height": 800})
        page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")
        drawn = page.evaluate(DRAWN)
        assert len(drawn) == (2 if name in ("classify", "packed") else 6)
        assert min(drawn) > 50
    assert page.locator("#samples article").count() == 3
    assert (page.locator("#samples article .trained").count() > 0) == (name != "classify")
    assert (made(name) / "report.html").stat().st_size < 150_000


def test_the_page_and_its_charts_follow_the_theme(visit, made):
    page = visit(made("pairs"))
    ink, paper = page.evaluate(LUMINANCES)
    assert paper - ink > 0.7
    page.emulate_media(color_scheme="dark")
    page.wait_for_function(f"() => Math.min(...({DRAWN})()) > 50")
    ink, paper = page.evaluate(LUMINANCES)
    assert ink - paper > 0.7


def test_html_and_escapes_in_the_data_stay_text(visit, made):
    shown = (
        r"</script><img src=x onerror=alert(1)><!-- \x1b[31m [bold red]x[/] :smile: {{7*7}} \u202e"
    )
    page = visit(made("plain"))
    assert page.locator("#samples article .masked").first.text_content() == shown
    assert shown in page.inner_text("#summary")
    assert "<b>[red]a.jsonl, line 2:" in page.inner_text("#rejects")
    assert "</script><b>" in page.inner_text("#rejects")
    assert cells(page, "sources")[0][:3] == ["<b>[red]a.jsonl", "23", "2"]
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)
    assert [shown, "6", "50.0%", ""] in cells(visit(made("classify")), "labels")


def test_the_figures_of_pairs_are_those_worked_out_by_hand(visit, made):
    # Each prompt has 4 tokens. With EOS, chosen has 2 to 13, and rejected 3.
    page = visit(made("pairs"))
    figures = page.locator(".figures li").all_inner_texts()
    assert "17\ntokens cover 95% of rows" in figures
    assert "83.3%\nhave a longer chosen" in figures
    assert ["12 current", "41.7%", "10.8%", "13.9%"] in cells(page, "candidates")
    assert page.locator("#samples article .trained").first.text_content() == " 0<|endoftext|>"
    page.locator(".histogram .u-over").first.hover()
    assert "9 to 9: 1 (33.3% up to here) before" in page.locator(".readout").first.inner_text()


def test_a_run_over_an_earlier_output_shows_the_change(visit, copy_of, tmp_path):
    folder = copy_of("pairs")
    assert visit(folder).locator("#changes").count() == 0
    tokenloom.run(write_jsonl(tmp_path / "new.jsonl", PAIRS[:9]), tokenizer=GPT2, output=folder)
    assert ["Rows", "12", "9", "-3 (-25.0%)"] in cells(visit(folder), "changes")


def rendered_again(folder, rejects=(), **changes):
    output = Output.open(folder)
    shards = [DraftShard(output.url(it.path), it.split, None) for it in output.manifest.shards]
    draft = Draft(shards, msgspec.structs.replace(output.stats(), **changes), lambda: iter(rejects))
    staged = stage_tokenizer(output.manifest.tokenizer.name, output.storage)
    return render_report(output.manifest, draft, output.stats(), staged, output.storage)


def test_the_same_output_has_the_same_report(made):
    assert rendered_again(made("packed")).encode() == (made("packed") / "report.html").read_bytes()


def test_the_report_stays_small_however_many_rejects_sources_and_labels_there_are(made):
    endless = (Reject(line, Reason.DUPLICATE, "long " * 9999, "a") for line in itertools.count(1))
    page = rendered_again(
        made("pairs"),
        endless,
        rejected={"duplicate": 10**9, "too_long": 1},
        sources={f"source {number}": SourceStats(tokens=number) for number in range(20_000)},
        labels={f"class {number}": 1 for number in range(20_000)},
    )
    assert len(page) < 100_000
    assert re.findall(r"a, line (\d+)", page) == ["1", "2", "3"]
    assert "source 19999" in page
    assert "The largest of 20,000" in page

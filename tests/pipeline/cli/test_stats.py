import json
import re

from tests.pipeline.running import command


def test_the_histogram_counts_the_uncut_lengths(cli, made):
    bars = re.findall(r"\n *(\d+) +(\d+) +[\d.]+% +(█+)", cli("stats", made("pairs"))[1])
    assert [bar[:2] for bar in bars] == [("7", "2"), *((str(n), "1") for n in range(8, 18))]
    assert len(bars[0][2]) == 2 * len(bars[1][2])


def test_two_outputs_are_compared_by_options_and_figures(cli, made):
    _, out = cli("stats", made("pairs"), made("kto"))
    assert "max_length: 12 -> 16" in out
    assert re.search(r"Rows +12 +20 +\+8 \(\+66\.7%\)", out)
    _, both = cli("stats", made("pairs"), made("kto"), "--json")
    assert both["second"] == json.loads((made("kto") / "stats.json").read_text())


def test_the_datas_names_stay_text_also_on_a_terminal(cli, made, monkeypatch):
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm-256color")
    _, out = cli("stats", made("plain"))
    assert "\x1b[2m" in out
    assert r"\x1b[31m [bold red]x[/] :smile:" in out


def test_a_terminal_without_unicode_gets_ascii(made, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert "####" in command("stats", made("pairs")).stdout
    assert command("preview", made("pairs")).returncode == 0

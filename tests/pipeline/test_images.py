"""Whole runs with images, and the commands that look into their outputs."""

import base64
import hashlib
import json
import re
import subprocess
import sys

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokenloom
from tests.models import SMOL
from tests.pipeline.running import ROOT, rejects, rows_by_manifest, write_jsonl
from tests.transforms.images.test_fetching import Handler, server  # noqa: F401
from tests.vision import ids_of, opened, picture, processor_of, vision_folder  # noqa: F401
from tokenloom.pipeline.cli import main
from tokenloom.pipeline.plan.tokenizer import processor as staging

QUESTION = "Describe this image."
PICTURES = [picture(60 + 9 * n, 120 - 3 * n, n) for n in range(20)]


def asked(image, answer="A box.", **fields):
    return {"image": image, "question": QUESTION, "answer": answer, **fields}


def files(row):
    return [image["bytes"] for image in row["images"]]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "data").mkdir()
    for number, data in enumerate(PICTURES):
        (tmp_path / f"data/{number}.png").write_bytes(data)
    return tmp_path / "data"


@pytest.fixture
def run(vision_folder, folder, tmp_path):  # noqa: F811
    def run(records, family="qwen2_vl", name="out", **options):
        if isinstance(records, list):
            records = write_jsonl(folder / "chats.jsonl", records)
        defaults = {"tokenizer": vision_folder(family), "max_reject_rate": 1}
        run.result = tokenloom.run(records, output=tmp_path / name, **defaults | options)
        return tmp_path / name

    return run


@pytest.fixture
def cli(capsys):
    def cli(*arguments):
        capsys.readouterr()
        main(list(map(str, arguments)))
        return capsys.readouterr().out

    return cli


def test_rows_rejects_and_lines_survive_the_cut_into_pieces(run, folder, cli):
    (folder / "cut.png").write_bytes(PICTURES[0][:-40])
    records = [asked(f"{n % 20}.png", f"Box {n}.") for n in range(60)]
    faulty = {7: "none.png", 31: "cut.png", 44: "../chats.png"}
    records[12] = {"question": "Is <|image_pad|> text?", "answer": "Yes."}
    for at, name in faulty.items():
        records[at] = asked(name)
    records[59] = asked("1.png", question="<image><image>")
    output = run(records, unit_size=2000)

    assert [(it["line"], it["reason"]) for it in rejects(output)] == [
        *((8, "image_missing"), (32, "image_damaged"), (45, "image_missing"), (60, "image_count"))
    ]
    kept = [n for n in range(59) if n not in faulty]
    rows, processor = rows_by_manifest(output), processor_of("qwen2_vl", small=True)
    assert [files(row) for row in rows] == [[PICTURES[n % 20]] * (n != 12) for n in kept]
    assert rows[-1]["input_ids"] == ids_of(processor, [PICTURES[18], QUESTION], "Box 58.")
    of_images = processor.tokenizer.encode("<|vision_start|><|image_pad|><|vision_end|>")
    tokens = sum(id in of_images for row in rows for id in row["input_ids"])
    assert (run.result.stats["images"], run.result.stats["image_tokens"]) == (55, tokens)
    assert run.result.units > 10
    assert "is whole" in cli("verify", output)
    traced = cli("trace", output, "--file", folder / "chats.jsonl", "--line", 59, "--json")
    assert [it["row"] for it in json.loads(traced)["rows"]] == [55]


def test_a_file_that_changes_under_its_name_is_redone_and_purged(run, folder, cli, tmp_path):
    source = write_jsonl(folder / "chats.jsonl", [asked(f"{n}.png") for n in range(20)])
    output = run(source, unit_size=2000, max_length="p100")
    run(source, unit_size=2000, max_length="p100")
    assert not run.result.changed
    before = run.result.manifest["recipe"]["max_length"]

    (folder / "19.png").write_bytes(new := picture(400, 30, 99))
    run(source, unit_size=2000, max_length=before)
    assert run.result.units_reused == run.result.units - 1
    assert files(rows_by_manifest(output)[19]) == [new]
    cli("purge", output)
    stored = [path.read_bytes() for path in output.rglob("*") if path.is_file()]
    assert any(new in it for it in stored)
    assert not any(PICTURES[19] in it for it in stored)


def test_dedup_and_the_split_go_by_the_bytes(run, folder):
    (folder / "copy.png").write_bytes(PICTURES[3])
    answer = "It shows several coloured boxes that lie over one another on a plain ground."
    records = [asked(f"{n}.png", answer, id=n) for n in range(20)]
    records += [asked("copy.png", answer, id=20), asked("4.png", answer + " Yes.", id=21)]
    options = {"dedup": True, "near_dedup": 0.7, "validation_fraction": 0.4, "shuffle": True}
    output = run(records, **options, carry=["id"], unit_size=2000)

    found = [(it["line"], it["reason"]) for it in rejects(output)]
    assert found == [(21, "duplicate"), (22, "near_duplicate")]
    assert all(count > 3 for count in run.result.stats["splits"].values())
    assert {it["id"]: files(it) for it in rows_by_manifest(output)} == {
        n: [data] for n, data in enumerate(PICTURES)
    }


def test_each_source_has_its_own_root_in_a_packed_mix(run, folder, tmp_path, cli):
    chats = write_jsonl(tmp_path / "elsewhere/a.jsonl", [asked(f"{n}.png") for n in range(4)])
    texts = write_jsonl(tmp_path / "b.jsonl", [{"question": "Why?", "answer": "So."}] * 3)
    sources = {"a": {"inputs": chats, "image_root": folder, "repeat": 2}, "b": {"inputs": texts}}
    output = run(None, sources=sources, pack=True, shuffle=True, max_length=300)

    rows = rows_by_manifest(output)
    assert sorted(it for row in rows for it in files(row)) == sorted(PICTURES[:4] * 2)
    assert sum(len(row["seq_lengths"]) for row in rows) == 11 > len(rows)
    assert "is whole" in cli("verify", output)


@pytest.mark.parametrize("kind", ["parquet", "dataset", "paths", "pillow"])
def test_tables_and_data_in_memory(kind, run, folder, monkeypatch):
    monkeypatch.chdir(folder)
    values = ["0.png", "1.png"] if kind == "paths" else [{"bytes": it} for it in PICTURES[:2]]
    data = datasets.Dataset.from_list(list(map(asked, values))).cast_column(
        "image", datasets.Image()
    )
    if kind == "parquet":
        data.to_parquet(folder / "chats.parquet")
    given = {"parquet": folder / "chats.parquet", "pillow": iter(data)}.get(kind, data)
    rows = rows_by_manifest(run(given))
    assert [opened(*files(row)) for row in rows] == list(map(opened, PICTURES[:2]))


def test_a_bucket_is_a_root_too(run, bucket):
    storage, url = bucket.storage, bucket.url
    for name in ("chats/a.png", "secret.png"):
        storage.write(f"{url}/{name}", PICTURES[0])
    names = ["a.png", f"{url}/chats/a.png", "../secret.png", "none.png", __file__]
    storage.write(f"{url}/chats/a.jsonl", "\n".join(json.dumps(asked(it)) for it in names).encode())
    output = run(f"{url}/chats/a.jsonl", storage_options=storage.options)
    assert [files(row) for row in rows_by_manifest(output)] == [PICTURES[:1]] * 2
    assert [it["reason"] for it in rejects(output)] == ["image_missing"] * 3


def test_the_flags_that_fetching_names_give_rows(run, vision_folder, server, monkeypatch):  # noqa: F811
    monkeypatch.setattr(Handler, "body", PICTURES[1])
    records, options = [asked("0.png"), asked(f"{server.url}/a.png")], {}
    for flag in ("--fetch-images", "--allow-private-addresses"):
        assert flag in rejects(run(records, **options))[0]["detail"]
        options[flag[2:].replace("-", "_")] = True
    output = run(records, **options, carry=["answer"], max_length="p100")
    assert [files(row) for row in rows_by_manifest(output)] == [[it] for it in PICTURES[:2]]
    assert server.asked == ["/a.png"]


@pytest.mark.parametrize("format", ["parquet", "arrow"])
def test_datasets_shows_the_pictures(format, run, tmp_path):
    output = run(
        [{"question": "Why?", "answer": "So."}, asked("5.png")], format=format, unit_size=64
    )
    loaded = (
        datasets.load_from_disk(output)
        if format == "arrow"
        else datasets.load_dataset(str(output), cache_dir=tmp_path / "cache")
    )["train"]
    assert loaded.features["images"] == datasets.List(datasets.Image())
    assert [[it.size for it in row["images"]] for row in loaded] == [[], [(105, 105)]]


@pytest.mark.parametrize("format", ["parquet", "jsonl"])
def test_the_profile_messages_gives_the_same_rows_again(format, run, cli, tmp_path):
    turns = ["Hello.", "Hi.", "<image>Or <image>?", "Both."]
    chat = [{"role": ("user", "assistant")[n % 2], "content": it} for n, it in enumerate(turns)]
    records = [{"messages": chat[:2]}, {"messages": chat, "images": ["1.png", "2.png"]}]
    written = run(records, name="records", profile="messages", format=format)

    assert "is whole" in cli("verify", written)
    record = datasets.load_dataset(str(written), cache_dir=tmp_path / "cache")["train"][1]
    assert record["messages"][0]["content"] == [{"type": "text", "text": "Hello."}]
    assert [part["type"] for part in record["messages"][2]["content"]][::2] == ["image"] * 2
    direct, again = run(records), run(written / "data", name="again")
    assert [(it["input_ids"], files(it)) for it in rows_by_manifest(again)] == [
        (it["input_ids"], files(it)) for it in rows_by_manifest(direct)
    ]


@pytest.mark.parametrize("family", ["idefics3", "llava_next"])
def test_preview_and_report_show_each_image_as_one_item(family, run, folder, cli, vision_folder):  # noqa: F811
    processor = processor_of(family, small=True)
    output = run([asked(["0.png", "19.png"])], family)
    tokens = [
        len(processor(text="<image>", images=[opened(it)], add_special_tokens=False).input_ids[0])
        for it in (PICTURES[0], PICTURES[19])
    ]
    items = [f"[image 60×120, {tokens[0]} tokens]", f"[image 231×63, {tokens[1]} tokens]"]
    of_input = (folder / "chats.jsonl", "--tokenizer", vision_folder(family))
    for text in cli("preview", output), cli("preview", *of_input):
        shown = re.findall(r"\[image.*?\]", " ".join(text.split()))
        assert (shown, "<image>" in text) == (items, False)
    (row,) = json.loads(cli("preview", output, "--json"))["rows"]
    assert [(it["path"], it["width"]) for it in row["images"]] == [("0.png", 60), ("19.png", 231)]

    report = (output / "report.html").read_text()
    thumbnails = re.findall(r'src="data:image/jpeg;base64,(.*?)"', report)
    assert [opened(base64.b64decode(it)).size for it in thumbnails] == [(60, 120), (160, 44)]
    assert all(it in report for it in [*items, "of tokens are images"])


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (lambda row: row["images"][0].update(bytes=PICTURES[19]), "wrong_image_tokens"),
        (lambda row: row["images"][0].update(bytes=PICTURES[0][:-40]), "damaged_image"),
        (lambda row: row.update(labels=row["input_ids"]), "trained_image"),
    ],
)
def test_verify_finds_images_that_do_not_fit_their_row(change, code, run, cli):
    output = run([asked("0.png")])
    manifest = json.loads((output / "manifest.json").read_text())
    (shard,) = manifest["shards"]
    table = pq.read_table(path := output / shard["path"])
    change(row := table.to_pylist()[0])
    pq.write_table(pa.Table.from_pylist([row], table.schema), path)
    shard.update(sha256=hashlib.sha256(path.read_bytes()).hexdigest(), size=path.stat().st_size)
    (output / "manifest.json").write_text(json.dumps(manifest))
    assert [it["code"] for it in json.loads(cli("verify", output, "--json"))["problems"]] == [code]


def test_preview_counts_no_image_that_was_cut_off(folder, cli, vision_folder):  # noqa: F811
    turns = ["<image>One?", "Yes.", "<image>Two?", "No."]
    chat = [{"role": ("user", "assistant")[n % 2], "content": it} for n, it in enumerate(turns)]
    source = write_jsonl(folder / "a.jsonl", [{"messages": chat, "images": ["0.png", "1.png"]}])
    text = cli("preview", source, "--tokenizer", vision_folder("qwen2_vl"), "--max-length", 100)
    assert (" 1 image, " in text, text.count("[image")) == (True, 2)


def test_numbered_placeholders_for_the_parts_of_one_image(run):
    record = asked("0.png", question="Is <image1> like <image2>?")
    as_text = {"question": '{{ question | replace("<image", "<figure") }}'}
    (row,) = rows_by_manifest(run([record], set=as_text))
    chat = [PICTURES[0], "Is <figure1> like <figure2>?"], "A box."
    assert row["input_ids"] == ids_of(processor_of("qwen2_vl", small=True), *chat)


def test_a_list_of_exchanges_beside_images_is_read_as_its_error_suggests(run):
    exchange = {"user": QUESTION, "assistant": "A box.", "source": "a quiz"}
    records = [{"images": [f"{n}.png"], "texts": [exchange] * n} for n in (1, 2)]
    with pytest.raises(tokenloom.TokenloomError, match=r"Try --column messages=texts$"):
        run(records)
    rows = rows_by_manifest(run(records, column="messages=texts"))
    assert [files(row) for row in rows] == [[it] for it in PICTURES[1:3]]
    assert rows[0]["input_ids"] == ids_of(
        processor_of("qwen2_vl", small=True), [PICTURES[1], QUESTION], "A box."
    )


@pytest.mark.parametrize(
    ("record", "options", "remedy", "changes"),
    [
        (asked("data/0.png"), {}, "paths start with --image-root", {"image_root": "."}),
        (
            asked("../data/0.png"),
            {"image_root": "none"},
            "holds it with --image-root",
            {"image_root": "data"},
        ),
        (asked("0.png"), {"max_length": 30}, "Raise --max-length", {"max_length": 200}),
        (
            asked("0.png"),
            {"max_length": 60},
            "--processor-argument, such as max_pixels",
            {"processor_arguments": {"max_pixels": 1600}},
        ),
        (
            asked("0.png"),
            {"processor_arguments": {"pixels": 4000}},
            "--processor-argument: .* max_pixels",
            {"processor_arguments": {"max_pixels": 4000}},
        ),
        (
            asked("0.png", "<|image_pad|>"),
            {"special_tokens": "parse"},
            "leave out --special-tokens parse",
            {"special_tokens": "auto"},
        ),
        (
            asked("0.png"),
            {"family": "gemma3", "pack": True, "max_length": 200},
            "Leave --pack out",
            {"pack": False},
        ),
        (
            asked("0.png"),
            {"profile": "megatron", "pack": True, "max_length": 200},
            "Leave --profile out",
            {"profile": "default"},
        ),
    ],
)
def test_following_the_remedy_gives_a_row_with_its_image(
    record, options, remedy, changes, run, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(tokenloom.TokenloomError, match=remedy):
        run([record], **options, dry_run="max_length" not in options)
    run([record], **options | changes, dry_run=True)
    assert (run.result.stats["rows_written"], run.result.stats["images"]) == (1, 1)


def test_what_cannot_work_is_refused_with_its_remedy(run, monkeypatch):
    text = {"question": "Why?", "answer": "So."}
    for family, texts in ("gemma3", 0), ("gemma3", 120), ("llava_next", 0):
        with pytest.raises(tokenloom.UsageError, match="Leave --pack out"):
            run([text] * texts + [asked("0.png")], family, pack=True, max_length=200)
    assert "images" not in rows_by_manifest(run([text], "gemma3", pack=True, max_length=200))[0]
    assert "vision model" in rejects(run([text, asked("0.png")], tokenizer=SMOL))[0]["detail"]

    monkeypatch.setattr(staging, "_PACKAGES", ["no_such_package"])
    with pytest.raises(tokenloom.TokenloomError, match='"images" extra'):
        run([asked("0.png")])
    assert len(rows_by_manifest(run([text]))) == 1


def test_flags_and_the_transform(folder, cli, vision_folder, tmp_path):  # noqa: F811
    import apache_beam as beam
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner
    from apache_beam.testing.util import assert_that, equal_to

    tokenizer, processor = vision_folder("qwen2_vl"), processor_of("qwen2_vl", small=True)
    smaller = {"max_pixels": 4000}
    expected = ids_of(processor, [PICTURES[9], QUESTION], "A box.", processor_kwargs=smaller)
    source = write_jsonl(tmp_path / "elsewhere/a.jsonl", [asked("9.png")])
    flags = ("--image-root", folder, "--processor-argument", "max_pixels=4000")
    cli("run", source, "--tokenizer", tokenizer, "--output", tmp_path / "out", *flags)
    assert rows_by_manifest(tmp_path / "out")[0]["input_ids"] == expected

    tokenize = tokenloom.Tokenize(tokenizer, image_root=folder, processor_arguments=smaller)
    with beam.Pipeline(FnApiRunner()) as pipeline:
        rows = pipeline | beam.Create([asked("9.png")]) | tokenize
        assert_that(rows | beam.Map(lambda row: row["input_ids"]), equal_to([expected]))


def test_a_worker_imports_neither_torch_nor_transformers_and_text_needs_no_pillow(run, folder):
    output = run([asked("0.png")])
    script = """
import sys, msgspec
from tokenloom.pipeline.plan.tokenizer.staging import stage_tokenizer
from tokenloom.transforms.beam import read, tokenize, write
from tokenloom.transforms.core import choices, media, records, rules
from tokenloom.transforms.storage import Storage
staged = stage_tokenizer(sys.argv[1], Storage())
tokenizer = tokenize.RecordTokenizer(staged, rules.Rules(choices.Task.SFT), Storage())
image = media.Image(data=open(sys.argv[2], "rb").read())
for question in {"content": "Why?"}, {"content": media.PART, "media": [image]}:
    answer = {"role": "assistant", "content": "So."}
    chat = records.Conversation([{"role": "user", **question}, answer])
    assert len(tokenizer.tokenize(records.Records([chat], [1])).rows) == 1
    print(sorted(sys.modules.keys() & {"torch", "transformers", "PIL"}))
"""
    name = json.loads((output / "manifest.json").read_text())["tokenizer"]["name"]
    line = [sys.executable, "-c", script, name, folder / "0.png"]
    assert subprocess.check_output(line, cwd=ROOT, text=True).split() == ["[]", "['PIL']"]

"""--profile messages: the chosen records in TRL's layouts."""

import json
import math

import datasets
import pytest

import tokenloom
from tests.models import SMOL
from tests.pipeline.running import rejects, rows_by_glob, write_jsonl
from tests.templates import FOLDER, save_smol_with, smol_with
from tests.training import turns
from tokenloom.pipeline.cli import main

TOOL = {
    "type": "function",
    "function": {
        "name": "tide",
        "description": "Height of the sea.",
        "parameters": {"type": "object", "properties": {"port": {"type": "string"}}},
    },
}
CALL = {"type": "function", "function": {"name": "tide", "arguments": {"port": "Hull"}}}
AGENT = {
    "messages": [
        {"role": "user", "content": "Tide in Hull?"},
        {"role": "assistant", "content": "", "tool_calls": [CALL]},
        {"role": "tool", "content": "low"},
        {"role": "assistant", "content": "Low."},
    ],
    "tools": [TOOL],
}
SHAREGPT_AGENT = {
    "tools": json.dumps([TOOL["function"]]),
    "conversations": [
        {"from": "human", "value": "Tide in Hull?"},
        {"from": "function_call", "value": json.dumps(CALL["function"])},
        {"from": "observation", "value": "low"},
        {"from": "gpt", "value": "Low."},
    ],
}
ALPACA = {"instruction": "Name a bird.", "input": "", "output": "Wren."}
BIRD = {"messages": turns("Name a bird.", "Wren.")}


def said(text):
    return turns(text, first="assistant")


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    return save_smol_with("qwen2_5", tmp_path_factory.mktemp("tokenizer"))


@pytest.fixture
def write(tmp_path, qwen):
    def write(records, **options):
        source = write_jsonl(tmp_path / "in.jsonl", records)
        options = {"tokenizer": qwen, "profile": "messages", "format": "jsonl"} | options
        return tokenloom.run(source, output=tmp_path / "out", **options)

    return write


def lines(folder):
    shards = sorted(folder.glob("data/train-*.jsonl"))
    return [json.loads(line) for shard in shards for line in shard.read_bytes().splitlines()]


def codes(result):
    return {it["code"] for it in result.stats["notices"] if it["level"] == "warning"}


@pytest.mark.parametrize(
    ("record", "options", "expected"),
    [
        (ALPACA, {}, [BIRD]),
        (SHAREGPT_AGENT, {}, [AGENT]),
        ({"prompt": "1 + 1 =", "response": " 2"}, {}, [{"prompt": "1 + 1 =", "completion": " 2"}]),
        ({"text": "Otters swim."}, {}, [{"text": "Otters swim."}]),
        (ALPACA, {"task": "prompt"}, [{"prompt": turns("Name a bird.")}]),
        (
            ALPACA | {"label": False},
            {},
            [{"prompt": turns("Name a bird."), "completion": said("Wren."), "label": False}],
        ),
        (
            {"chosen": turns("A", "B", "C", "Yes"), "rejected": turns("A", "B", "C", "No")},
            {},
            [{"prompt": turns("A", "B", "C"), "chosen": said("Yes"), "rejected": said("No")}],
        ),
        (
            {"prompt": "Q:", "responses": [" a", " b", " c"], "scores": [3, 2, 1]},
            {"pairs": "all"},
            [
                {"prompt": "Q:", "chosen": chosen, "rejected": rejected}
                for chosen, rejected in [(" a", " b"), (" a", " c"), (" b", " c")]
            ],
        ),
    ],
)
def test_each_kind_of_record_gets_trls_layout(write, tmp_path, record, options, expected, capsys):
    write([record], **options)
    assert sorted(lines(tmp_path / "out"), key=json.dumps) == expected
    assert main(["verify", str(tmp_path / "out")]) == 0
    assert main(["preview", str(tmp_path / "out")]) == 0


@pytest.mark.parametrize("format", ["parquet", "arrow", "jsonl"])
def test_datasets_opens_it_though_only_the_last_shard_has_tools(write, tmp_path, format):
    chats = [{"id": n, "messages": turns(f"Name bird {n}.", "Wren.")} for n in range(40)]
    write([*chats, AGENT], format=format, unit_size=1000, carry=["id"])
    folder = str(tmp_path / "out")
    if format == "arrow":
        rows = datasets.load_from_disk(folder)["train"]
    else:
        rows = datasets.load_dataset(folder, split="train", cache_dir=tmp_path / "cache")
    assert list(rows) == [*(chat | {"tools": None} for chat in chats), AGENT | {"id": None}]
    assert main(["verify", folder]) == 0


def test_the_records_are_those_that_the_tokens_would_be(tmp_path):
    sources = {
        name: {
            "inputs": [
                write_jsonl(
                    tmp_path / f"{name}.jsonl",
                    [
                        {"question": f"{name} {n % 25}?", "answer": "Yes " * (n % 25 + 1), "n": n}
                        for n in range(30)
                    ],
                )
            ],
            "weight": weight,
        }
        for name, weight in [("fruit", 3), ("birds", 1)]
    }
    options = {"sources": sources, "where": "n != 3", "dedup": True, "shuffle": True, "seed": 5}
    direct = tokenloom.run(tokenizer=SMOL, output=tmp_path / "direct", **options)
    out = tokenloom.run(tokenizer=SMOL, output=tmp_path / "out", profile="messages", **options)
    tokenloom.run(tmp_path / "out" / "data", tokenizer=SMOL, output=tmp_path / "again")
    assert {"duplicate", "filtered", "sampled_out"} == set(direct.stats["rejected"])
    assert rejects(tmp_path / "out") == rejects(tmp_path / "direct")
    assert out.stats["trained_tokens"] == direct.stats["trained_tokens"]
    assert rows_by_glob(tmp_path / "again") == rows_by_glob(tmp_path / "direct")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("alpaca_en_demo.json", {"max_length": 256}),
        ("alpaca_zh_demo.json", {"format": "jsonl"}),
        ("c4_demo.jsonl", {"max_length": 512, "format": "jsonl"}),
        ("dpo_en_demo.json", {"max_length": 1024}),
        ("glaive_toolcall_en_demo.json", {"format": "arrow"}),
        ("gsm8k_test.jsonl", {"task": "prompt"}),
        ("gsm8k_train.jsonl", {}),
        ("kto_en_demo.json", {"format": "jsonl"}),
        ("reason_tool_use_demo_50.jsonl", {"chat_template": FOLDER / "qwen3.jinja"}),
        ("wiki_demo.txt", {"max_length": 2048}),
        # No layout holds a classifier's labels, so its texts go out as documents.
        ("banking77_test.csv", {"task": "text"}),
    ],
)
def test_tokenizing_the_records_gives_the_rows_of_the_direct_run(
    data, tmp_path, qwen, name, options
):
    options = {"tokenizer": qwen, **options}
    format = options.pop("format", "parquet")
    tokenloom.run(data / name, output=tmp_path / "direct", **options)
    out = tokenloom.run(
        data / name, output=tmp_path / "out", profile="messages", format=format, **options
    )
    tokenloom.run(out.output, output=tmp_path / "again", **options)
    assert rejects(tmp_path / "out") == rejects(tmp_path / "direct")
    assert rows_by_glob(tmp_path / "again") == rows_by_glob(tmp_path / "direct")


@pytest.mark.parametrize("format", ["jsonl", "arrow"])
def test_a_folder_of_versions_is_an_input_with_the_splits_of_its_current_one(
    tmp_path, qwen, format
):
    held_out = write_jsonl(tmp_path / "test.jsonl", [{"messages": turns("Name a fish.", "Cod.")}])
    options = {"inputs": [tmp_path / "in.jsonl"], "splits": {"test": held_out}, "tokenizer": qwen}
    for records in [BIRD, BIRD], [AGENT]:
        write_jsonl(tmp_path / "in.jsonl", records)
        tokenloom.refresh(output=tmp_path / "out", profile="messages", format=format, **options)
    again = tokenloom.run(tmp_path / "out", tokenizer=qwen, output=tmp_path / "again")
    assert again.stats["splits"] == {"train": 1, "test": 1}
    row = rows_by_glob(tmp_path / "again")[-1]  # "train" sorts after "test".
    assert "Tide in Hull?" in smol_with("qwen2_5").decode(row["input_ids"])
    with pytest.raises(tokenloom.TokenloomError, match="is an output that holds tokens"):
        tokenloom.run(tmp_path / "again", tokenizer=qwen, output=tmp_path / "third")


def test_a_long_record_is_written_whole_and_that_is_said(write, tmp_path):
    long = {"messages": turns("Name a bird.", "Wren. " * 80)}
    result = write([long, BIRD], max_length=64)
    assert lines(tmp_path / "out") == [long, BIRD]
    assert codes(result) == {"cut_not_applied"}
    write([long, BIRD], max_length=64, overflow="drop")
    assert lines(tmp_path / "out") == [BIRD]


def test_a_record_of_several_rows_is_written_once_with_all_their_tokens(write, tmp_path):
    text = "Otters swim. " * 20
    result = write([{"text": text}], max_length=16)
    assert lines(tmp_path / "out") == [{"text": text}]
    assert result.stats["tokens"] == len(smol_with("qwen2_5").encode(text)) + 1
    assert "rows_not_split" in codes(result)


def test_a_mask_on_a_turn_is_kept_and_one_on_a_part_is_refused(write, tmp_path):
    masked = {"messages": turns("A", "Wrong.", "Again.", "Right.")}
    masked["messages"][1]["weight"] = 0
    parts = [{"type": "text", "text": "Hm. ", "train": False}, {"type": "text", "text": "Wren."}]
    result = write([masked, {"messages": turns("Name a bird.", parts)}], max_reject_rate=0.5)
    assert lines(tmp_path / "out") == [masked]
    assert [(it["line"], it["reason"]) for it in rejects(tmp_path / "out")] == [
        (2, "not_in_layout")
    ]
    assert "turn_weights" in codes(result)


@pytest.mark.parametrize("format", ["parquet", "jsonl"])
def test_several_layouts_are_said_and_read_back(write, tmp_path, qwen, format):
    plain = {"prompt": "Q:", "chosen": " a", "rejected": " b"}
    chat = {"prompt": turns("Q"), "chosen": said("a"), "rejected": said("b")}
    assert "mixed_layouts" in codes(write([plain, chat], format=format))
    for name, source in [("direct", "in.jsonl"), ("again", "out/data")]:
        tokenloom.run(tmp_path / source, tokenizer=qwen, output=tmp_path / name)
    assert rows_by_glob(tmp_path / "again") == rows_by_glob(tmp_path / "direct")


def test_reasoning_has_the_name_that_the_template_reads(write, tmp_path):
    chat = turns("Name a bird.", "Wren.")
    chat[1]["reasoning_content"] = "A small one will do."
    write([{"messages": chat}], tokenizer=save_smol_with("gptoss", tmp_path))
    (record,) = lines(tmp_path / "out")
    text = smol_with("gptoss").apply_chat_template(record["messages"], tokenize=False)
    assert "A small one will do." in text


def test_options_that_act_on_tokens_are_named(write):
    assert any("--train-on" in note for note in write([BIRD], train_on="last").notes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pack": True}, "--pack works on tokens"),
        ({"pad_to_max_length": True}, "--pad-to-max-length works on tokens"),
        ({"compat": "dpo"}, "--compat is about tokens"),
        ({"loss_weight": {"reasoning": 0}}, "--loss-weight is about tokens"),
        ({"task": "seq2seq"}, "no form for the task seq2seq"),
        ({"profile": "default"}, "Add --profile messages"),
    ],
)
def test_what_records_cannot_hold_is_refused(write, options, message):
    with pytest.raises(tokenloom.UsageError, match=message):
        write([BIRD], **options)


def test_the_other_commands_take_records(write, tmp_path, capsys):
    write([BIRD])
    before = (tmp_path / "out").rename(tmp_path / "before")
    write([BIRD, {"messages": turns("Name a fish.", "Cod.")}])
    folder = str(tmp_path / "out")
    for command in (["diff", str(before), folder], ["preview", folder, "--grep", "fish"]):
        assert main(command) == 0
        assert "Cod." in capsys.readouterr().out.replace("│", "")
    assert main(["trace", folder, "--row", "1"]) == 0
    assert "line 2" in capsys.readouterr().out
    with pytest.raises(tokenloom.UsageError, match="holds records and no tokens"):
        tokenloom.torch.TokenDataset(folder, cache_dir=tmp_path / "cache")

    (shard,) = (tmp_path / "out").glob("data/*.jsonl")
    shard.write_text(shard.read_text().replace("messages", "turns", 1))
    assert main(["verify", folder, "--json"]) == 1
    problems = json.loads(capsys.readouterr().out)["problems"]
    assert [it["code"] for it in problems] == ["wrong_checksum", "wrong_record"]


@pytest.mark.parametrize(("trainer", "format"), [("SFT", "parquet"), ("DPO", "jsonl")])
def test_stock_trl_trains_a_step_on_the_ids_of_the_direct_run(
    write, tmp_path, qwen, trainer, format
):
    import transformers
    import trl

    pair = {"question": "Name a bird.", "chosen": "Wren.", "rejected": "Cod."}
    write([ALPACA, SHAREGPT_AGENT] if trainer == "SFT" else [pair, pair], format=format)
    tokenloom.run(tmp_path / "in.jsonl", tokenizer=qwen, output=tmp_path / "direct")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "out" / "tokenizer")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), num_hidden_layers=1, **sizes)
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path / "model")
    settings = {"max_steps": 1, "use_cpu": True, "bf16": False, "save_strategy": "no"}
    made = getattr(trl, f"{trainer}Trainer")(
        str(tmp_path / "model"),
        args=getattr(trl, f"{trainer}Config")(tmp_path / "run", report_to=[], **settings),
        train_dataset=datasets.load_dataset(
            str(tmp_path / "out"), split="train", cache_dir=tmp_path / "cache"
        ),
        processing_class=tokenizer,
    )
    for theirs, ours in zip(made.train_dataset, rows_by_glob(tmp_path / "direct"), strict=True):
        ids = theirs.get("input_ids") or theirs["prompt_ids"] + theirs["chosen_ids"]
        expected = ours.get("input_ids") or ours["chosen_input_ids"]
        # TRL keeps the line break that the template writes after the last stop token.
        assert ids in (expected, [*expected, *tokenizer.encode("\n")])
    assert math.isfinite(made.train().training_loss)


@pytest.mark.parametrize(
    "options", [{}, {"profile": "messages"}, {"profile": "messages", "format": "jsonl"}]
)
def test_grep_finds_text_in_a_calls_arguments_and_in_carried_fields(options, tmp_path):
    arguments = {"who": 'Jo "Pepe" Ruiz', "where": "1 Main St\nHull"}
    call = {"type": "function", "function": {"name": "tide", "arguments": arguments}}
    messages = [AGENT["messages"][0], {"role": "assistant", "content": "", "tool_calls": [call]}]
    more = {"owner": {"name": "Zoë Curie"}, "name": "René Blum", "tags": ["Åsa Lind"]}
    options = options | {"carry": list(more), "chat_template": FOLDER / "qwen2_5.jinja"}
    out = tmp_path / "out"
    tokenloom.run([{"messages": messages} | more], tokenizer=SMOL, output=out, **options)
    for text in ('Jo "Pepe" Ruiz', "Main St Hull", "Zoë Curie", "René Blum", "Åsa Lind"):
        assert len(tokenloom.preview(out, grep=text).rows) == 1, text
    assert not tokenloom.preview(out, grep="Pepe Ruiz").rows

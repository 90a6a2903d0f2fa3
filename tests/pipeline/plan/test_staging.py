import errno
import json
import os
import subprocess
import sys
import uuid
from importlib.metadata import version
from pathlib import Path

import pytest
import sentencepiece
from packaging.version import Version
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoTokenizer

from tests.models import BERT, GPT2, SMOL, T5
from tests.reference import load_tokenizer
from tests.servers import python_of
from tokenloom.pipeline.plan.tokenizer import export, source, staging
from tokenloom.pipeline.plan.tokenizer.loading import CONVERTS_SENTENCEPIECE
from tokenloom.pipeline.plan.tokenizer.staging import stage_tokenizer
from tokenloom.transforms.core.errors import TokenloomError, UsageError
from tokenloom.transforms.storage import Storage

TEXT = "x =\n    42, Größe"
TEMPLATE = "{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}"


@pytest.fixture
def exports(tmp_path, monkeypatch):
    """An empty cache, and a list of the exports, which run in this process to save time."""
    monkeypatch.setenv("TOKENLOOM_CACHE", str(tmp_path / "cache"))
    requests = []

    def in_this_process(request, _):
        requests.append(request)
        return export.export(request)

    monkeypatch.setattr(staging, "_export", in_this_process)
    return requests


@pytest.fixture
def folder(tmp_path):
    """A tiny tokenizer that was saved with padding and truncation on."""
    words = ["<unk>", "</s>", "a", "b", "end"]
    backend = Tokenizer(models.WordLevel({w: id for id, w in enumerate(words)}, "<unk>"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    backend.add_special_tokens(words[:2])
    backend.enable_padding(length=9, pad_token="<unk>")
    backend.enable_truncation(2)
    folder = tmp_path / "tiny"
    folder.mkdir()
    backend.save(str(folder / "tokenizer.json"))
    configure(folder)
    return folder


def configure(folder, **settings):
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "</s>", **settings}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def stage(name, **options):
    return stage_tokenizer(str(name), Storage(), **options)


def backend_of(staged):
    return Tokenizer.from_file(f"{staged.folder}/tokenizer.json")


@pytest.mark.parametrize("name", [GPT2, SMOL, BERT, T5])
def test_the_staged_folder_is_what_auto_tokenizer_loads(name):
    original, staged = load_tokenizer(name), stage(name)
    reloaded = AutoTokenizer.from_pretrained(staged.folder)
    assert backend_of(staged).encode(TEXT).ids == reloaded.encode(TEXT) == original.encode(TEXT)
    assert reloaded.chat_template == staged.chat_templates["default"]
    assert staged.template_is_built_in == (original.chat_template is None)
    assert staged.pad_is_eos_fallback == (name == GPT2)
    assert reloaded.pad_token == (original.pad_token or original.eos_token)
    assert (staged.pad_id, staged.eos_id) == (reloaded.pad_token_id, original.eos_token_id)
    assert staged.model_max_length == original.model_max_length
    assert sorted(staged.files) == sorted(os.listdir(staged.folder))


def test_a_warm_run_works_offline_and_imports_no_transformers():
    program = (
        "import sys; from tokenloom.pipeline.plan.tokenizer import source, staging;"
        "source.COMMIT_LIFETIME_SECONDS = 0; staging._export = None;"
        f"print(staging.stage_tokenizer({GPT2!r}, staging.Storage()).fingerprint);"
        "print('transformers' in sys.modules)"
    )
    expected = stage(GPT2).fingerprint
    offline = {**os.environ, "HF_HUB_OFFLINE": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    output = subprocess.check_output([sys.executable, "-c", program], env=offline, text=True)
    assert output.split() == [expected, "False"]


def test_the_hub_is_asked_again_once_its_answer_is_old(exports, monkeypatch):
    commits = iter(["a" * 40, "b" * 40, None])
    monkeypatch.setattr(source, "_ask_hub", lambda name, revision: next(commits))

    def commit():
        return source.find_source("some/model", Storage(), None).commit[0]

    assert [commit(), commit()] == ["a", "a"]
    monkeypatch.setattr(source, "COMMIT_LIFETIME_SECONDS", 0)
    assert [commit(), commit()] == ["b", "b"]


def test_the_built_in_template_is_known_again_in_a_saved_tokenizer(exports, folder):
    assert stage(stage(folder).folder).template_is_built_in


def test_no_padding_or_truncation_is_left_on(exports, folder):
    staged = stage(folder)
    assert backend_of(staged).encode("a b a b").ids == [2, 3, 2, 3]
    assert staged.model_max_length is None


def test_the_cache_follows_content_and_not_names_or_weights(exports, folder):
    first = stage(folder)
    (folder / "model.safetensors").write_bytes(b"weights")
    moved = folder.rename(folder.with_name("moved"))
    assert (stage(moved).folder, stage(moved).name, len(exports)) == (first.folder, str(moved), 1)
    configure(moved, chat_template=TEMPLATE)
    edited = stage(moved)
    assert edited.fingerprint != first.fingerprint
    assert edited.vocabulary_fingerprint == first.vocabulary_fingerprint


@pytest.mark.parametrize("file", ["tokenizer/tokenizer.json", "staged.json"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.unlink(),
        lambda path: path.write_bytes(b"\xff{"),
        lambda path: path.write_text(path.read_text().replace(":1,", ":2,")),
    ],
    ids=["missing", "cut off", "same size"],
)
def test_a_damaged_cache_entry_is_made_again_with_a_notice(exports, folder, file, damage):
    first = stage(folder)
    damage(Path(first.folder).parent / file)
    again = stage(folder)
    assert (backend_of(again).encode("a </s>").ids, again.eos_id) == ([2, 1], 1)
    assert [notice.code for notice in again.notices] == ["work_redone"]
    assert stage(folder).notices == first.notices == ()


def test_a_full_cache_is_named(exports, folder, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(staging, "_export", full)
    with pytest.raises(TokenloomError, match=f"{tmp_path}/cache.*No space.*TOKENLOOM_CACHE"):
        stage(folder)


def test_what_transformers_warns_of_is_kept(exports, tmp_path):
    """It looks for Mistral's faulty pattern only in a vocabulary of over 100,000."""
    backend = Tokenizer(models.WordLevel({f"w{id}": id for id in range(100_001)}, "w0"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    (tmp_path / "model").mkdir()
    backend.save(str(tmp_path / "model/tokenizer.json"))
    configure(tmp_path / "model", eos_token="w1")
    (tmp_path / "model/config.json").write_text('{"model_type": "mistral"}')
    (notice,) = stage(tmp_path / "model").notices
    assert (notice.code, notice.level) == ("tokenizer_warning", "warning")
    assert "fix_mistral_regex=True" in notice.message
    assert stage(tmp_path / "model").notices == (notice,)


def test_an_old_transformers_is_not_trusted_with_a_bare_sentencepiece_model(
    exports, tmp_path, monkeypatch
):
    monkeypatch.setattr("tokenloom.transforms.core.libraries.version", lambda _: "5.10.1")
    (tmp_path / "tokenizer.model").write_bytes(b"model")
    with pytest.raises(TokenloomError, match=r"has transformers 5\.20"):
        stage(tmp_path / "tokenizer.model")


@pytest.mark.skipif(
    Version(version("transformers")) < Version(CONVERTS_SENTENCEPIECE), reason="it is refused"
)
@pytest.mark.parametrize("kind", ["bpe", "unigram"])
def test_a_bare_sentencepiece_model_gives_sentencepieces_own_ids(exports, tmp_path, kind):
    lines = (Path(__file__).parents[3] / "LICENSE").read_text().splitlines()
    (tmp_path / "model").mkdir()
    with open(file := tmp_path / "model/tokenizer.model.v3", "wb") as opened:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines),
            model_writer=opened,
            model_type=kind,
            vocab_size=400,
            hard_vocab_limit=False,
            byte_fallback=kind == "bpe",
            minloglevel=3,
        )
    ids = sentencepiece.SentencePieceProcessor(model_file=str(file)).encode(TEXT)
    staged = stage(file)
    assert backend_of(staged).encode(TEXT).ids == ([1, *ids] if kind == "bpe" else [*ids, 2])
    assert [notice.code for notice in staged.notices] == ["bare_sentencepiece"]
    assert stage(file.parent).fingerprint == staged.fingerprint


def test_a_cache_that_cannot_be_written_is_done_without(exports, folder, monkeypatch):
    monkeypatch.setenv("TOKENLOOM_CACHE", str(folder / "tokenizer.json" / "below a file"))
    assert backend_of(stage(folder)).encode("a").ids == [2]


def test_a_remote_folder_equals_the_local_one(exports, folder):
    url = f"memory://{uuid.uuid4().hex}/tiny"
    for file in folder.iterdir():
        Storage().write(f"{url}/{file.name}", file.read_bytes())
    assert stage(url).fingerprint == stage(folder).fingerprint


def test_a_tokenizer_json_takes_eos_from_its_neighbour_or_from_the_option(exports, folder):
    file = folder / "tokenizer.json"
    assert stage(file).eos_id == 1
    (folder / "tokenizer_config.json").unlink()
    assert stage(file).eos_id is None
    staged = stage(file, eos_token="end")
    assert (staged.eos_id, staged.pad_id, staged.vocab_size) == (4, 0, 5)
    assert AutoTokenizer.from_pretrained(staged.folder).eos_token == "end"


def test_named_templates_stay_in_one_flat_folder(exports, folder):
    templates = {"default": TEMPLATE, "tool_use": TEMPLATE + "!"}
    configure(folder, chat_template=[{"name": n, "template": t} for n, t in templates.items()])
    staged = stage(folder)
    assert staged.chat_templates == templates
    assert AutoTokenizer.from_pretrained(staged.folder).chat_template == templates
    assert all(Path(staged.folder, file).is_file() for file in staged.files)


def test_a_template_file_replaces_the_tokenizers_own(exports, folder, tmp_path):
    (tmp_path / "t.jinja").write_bytes(b"\xef\xbb\xbf" + TEMPLATE.encode() + b"\r\n")
    staged = stage(folder, chat_template=str(tmp_path / "t.jinja"))
    assert staged.chat_templates == {"default": TEMPLATE + "\n"}
    assert not staged.template_is_built_in


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (None, "does not exist"),
        (b"\xff", "not UTF-8"),
        (b"hello", "never uses"),
        (b"\n{% for m in messages %}", "not valid Jinja, line 2"),
    ],
)
def test_a_bad_template_file_is_named(folder, tmp_path, content, problem):
    if content is not None:
        (tmp_path / "t.jinja").write_bytes(content)
    with pytest.raises(UsageError, match=rf"t\.jinja.*{problem}"):
        stage(folder, chat_template=str(tmp_path / "t.jinja"))


def test_an_eos_token_must_be_one_token(folder):
    with pytest.raises(UsageError, match='--eos-token "a b" is not one token'):
        stage(folder, eos_token="a b")


@pytest.mark.parametrize("name", ["./no/such/folder", "not a name", "memory://nothing/here"])
def test_an_unknown_tokenizer_gets_one_message(name):
    with pytest.raises(TokenloomError, match="Cannot find the tokenizer"):
        stage(name)


def test_a_name_that_is_not_cached_cannot_be_found_offline(exports, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(TokenloomError, match="the Hub cannot be reached"):
        stage("nobody/nothing")


def test_a_broken_tokenizer_gets_one_line(folder):
    (folder / "tokenizer.json").write_text('{"model": ')
    with pytest.raises(TokenloomError, match=r'\ACannot load the tokenizer ".*tiny": .*\Z'):
        stage(folder)


def test_a_vocabulary_that_cannot_be_converted_names_both_causes(folder):
    (folder / "tokenizer.json").unlink()
    (folder / "tokenizer.model").write_bytes(b"\n\x0e\n")
    with pytest.raises(
        TokenloomError, match=r"Cannot convert .* damaged, or needs the package tiktoken"
    ):
        stage(folder)


def test_a_tokenizers_own_code_runs_only_on_request(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_MODULES_CACHE", str(tmp_path / "modules"))
    (folder / "own.py").write_text(
        "from transformers import PreTrainedTokenizerFast\n"
        f"open({str(tmp_path / 'ran')!r}, 'w').close()\n"
        "class Own(PreTrainedTokenizerFast): pass\n"
    )
    configure(folder, tokenizer_class="Own", auto_map={"AutoTokenizer": [None, "own.Own"]})
    with pytest.raises(TokenloomError, match="--trust-remote-code"):
        stage(folder)
    assert not (tmp_path / "ran").exists()
    staged = stage(folder, trust_remote_code=True)
    assert (tmp_path / "ran").exists()
    assert AutoTokenizer.from_pretrained(staged.folder, trust_remote_code=False).encode("a") == [2]


BEHAVIOUR = """
import json, sys
sys.modules["torch"] = None
from transformers import AutoTokenizer

def behaviour(folder):
    it = AutoTokenizer.from_pretrained(folder)
    ids = it.encode(f"{sys.argv[1]} <tool>{it.eos_token or ''} <extra_id_0> <mask> a")
    chat = it.apply_chat_template([{"role": "user", "content": "Why?"}], tokenize=False)
    return [ids, chat, it.eos_token_id, it.pad_token_id, len(it), sorted(it.all_special_ids)]

print(json.dumps([behaviour(folder) for folder in sys.argv[2:]]))
"""


def test_transformers_4_loads_the_saved_tokenizer_and_gives_the_same_ids(exports, folder):
    old = python_of("transformers-4")
    options = {"add_tokens": ("<tool>",), "chat_template": str(folder / "chat.jinja")}
    (folder / "chat.jinja").write_text(TEMPLATE)
    folders = [stage(it, **options).folder for it in (SMOL, T5, BERT, folder)]
    theirs, ours = (
        json.loads(subprocess.check_output([python, "-c", BEHAVIOUR, TEXT, *folders]))
        for python in (old, sys.executable)
    )
    assert theirs == ours

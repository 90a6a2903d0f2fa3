import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.models import BERT, GPT2, SMOL, T5
from tests.reference import load_tokenizer
from tokenloom.pipeline.preview.rows import RowPart, TokenKind, gap_start, with_cut_tokens
from tokenloom.pipeline.preview.tokens import Vocabulary

FEW_IDS = st.lists(st.integers(0, 3), max_size=12)


@pytest.mark.parametrize("name", [GPT2, SMOL, BERT, T5])
@settings(max_examples=40)
@given(text=st.text("a b.\n世界😀é\ufffdกา", max_size=40) | st.text(max_size=20))
def test_the_tokens_texts_add_up_to_the_decoded_text(name, text):
    backend, ids = load_tokenizer(name).backend_tokenizer, load_tokenizer(name)(text).input_ids
    tokens = Vocabulary(backend).tokens(RowPart("", ids, [TokenKind.MASKED] * len(ids)))
    assert "".join(token.text for token in tokens) == backend.decode(ids, skip_special_tokens=False)


@given(kept=FEW_IDS, whole=FEW_IDS, keeps_end=st.booleans())
def test_putting_cut_tokens_back_never_changes_the_row(kept, whole, keeps_end):
    start = gap_start(kept, whole, keeps_end, lambda at: at % 2)
    shown = with_cut_tokens(RowPart("", kept, [TokenKind.TRAINED] * len(kept)), whole, start)
    pairs = zip(shown.ids, shown.kinds, strict=True)
    assert [token for token, kind in pairs if kind is TokenKind.TRAINED] == kept
    remaining = iter(shown.ids)
    assert all(token in remaining for token in whole)


def test_a_text_is_split_as_each_tokenizer_does_and_says_whether_it_survives(cli):
    text, names = "Héllo  世界", [GPT2, BERT]
    _, splits = cli("preview", "--text", text, "--tokenizer", GPT2, "--tokenizer", BERT, "--json")
    assert [split["survives"] for split in splits] == [True, False]
    for name, split in zip(names, splits, strict=True):
        expected = load_tokenizer(name)(text, add_special_tokens=False, return_offsets_mapping=True)
        assert [token["id"] for token in split["tokens"]] == expected.input_ids
        assert [(t["start"], t["end"]) for t in split["tokens"]] == expected.offset_mapping
    assert 'which gives "hello 世 [UNK]"' in cli("preview", "--text", text, "--tokenizer", BERT)[1]

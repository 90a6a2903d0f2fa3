"""BERT's tokens for a word of ASCII letters and digits, in a quarter of the reference's time."""

from tokenloom.transforms.encoders.fast.config import Config, normalizers, pre_tokenizers


def is_bert(config: Config) -> bool:
    """Whether nothing but BERT's own steps, and added tokens in plain ASCII, divide a text."""
    steps = [step["type"] for step in normalizers(config) + pre_tokenizers(config)]
    return steps == ["BertNormalizer", "BertPreTokenizer"] and not any(
        token["single_word"] or not token["content"].isascii() for token in config["added_tokens"]
    )


class AsciiWords:
    """Takes the longest piece of the vocabulary that a word begins with, and goes on after it."""

    def __init__(self, config: Config) -> None:
        model = config["model"]
        prefix = model["continuing_subword_prefix"].encode()
        self._lowers = normalizers(config)[0]["lowercase"]
        self._longest = model["max_input_chars_per_word"]
        self._first = {piece.encode(): token for piece, token in model["vocab"].items()}
        self._later = {
            piece.removeprefix(prefix): token
            for piece, token in self._first.items()
            if piece.startswith(prefix)
        }

    @staticmethod
    def of(config: Config) -> "AsciiWords | None":
        """The encoder of plain words, if this is BERT with no added token that a word could
        hold."""
        is_wordpiece = config["model"]["type"] == "WordPiece" and is_bert(config)
        has_added_words = any(token["content"].isalnum() for token in config["added_tokens"])
        return AsciiWords(config) if is_wordpiece and not has_added_words else None

    def ids(self, word: bytes) -> list[int] | None:
        """The ids of a known ASCII word, after any white space. None for any other word."""
        word = word.lstrip(b" \n")
        if not word.isalnum() or len(word) > self._longest:
            return None
        rest, pieces, ids = word.lower() if self._lowers else word, self._first, []
        while rest:
            piece = rest
            while piece not in pieces:
                if not (piece := piece[:-1]):
                    return None
            ids.append(pieces[piece])
            rest, pieces = rest[len(piece) :], self._later
        return ids

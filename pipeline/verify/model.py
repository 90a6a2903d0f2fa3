"""How the tokenizer that made an output differs from a model's."""

import json
from collections.abc import Iterator
from typing import Any

from tokenloom.pipeline.output.folder import TOKENIZER, Output
from tokenloom.pipeline.output.manifest import OutputStats
from tokenloom.pipeline.preview.stored import stored_backend
from tokenloom.pipeline.verify.verdict import Problem, Verdict
from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.encoders.reference import SpecialTokenFrame
from tokenloom.transforms.encoders.staged import StagedTokenizer
from tokenloom.transforms.storage import join, redact

_FOLDER = f"{TOKENIZER}/"


def compare_with_model(
    output: Output, stats: OutputStats | None, model: StagedTokenizer
) -> Verdict:
    made, name, verdict = output.manifest.tokenizer, redact(model.name), Verdict()
    if made.vocabulary_fingerprint != model.vocabulary_fingerprint:
        if differences := list(_vocabulary_differences(output, model)):
            detail = (
                f"The data was made for {made.name}, and {name} differs: "
                f"{'; '.join(differences)}. Run the job again with --tokenizer {name}."
            )
            return Verdict([Problem("other_vocabulary", _FOLDER, detail)])
        verdict.notes.append(f"{name} differs in its added tokens alone, and keeps every id.")
    if made.eos_id != model.eos_id and output.manifest.task is not Task.CLASSIFY:
        detail = (
            f"The data's EOS is id {made.eos_id}, and that of {name} is {model.eos_id}. Run the "
            f"job again, or serve the model with {_FOLDER} and pass verify its --eos-token."
        )
        verdict.problems.append(Problem("other_eos", _FOLDER, detail))
    if made.template_fingerprint != model.template_fingerprint:
        if stats and not stats.templated:
            verdict.notes.append(f"{name} has another chat template, but no row went through one.")
        else:
            verdict.problems.append(_other_template(output, model))
    ours, theirs = made.processor, model.processor
    # Settings that were given on purpose are meant to differ from the model's.
    if stats and stats.images and ours and not ours.arguments and ours != theirs:
        detail = (
            f"The images were laid out by {ours.name}, and {name} lays them out otherwise, or "
            f"takes none. Run the job again with --tokenizer {name}."
        )
        verdict.problems.append(Problem("other_processor", _FOLDER, detail))
    longest = stats.lengths["after"].max if stats else 0
    if model.model_max_length and longest > model.model_max_length:
        verdict.notes.append(
            f"The longest example has {longest:,} tokens, and {name} states a limit of "
            f"{model.model_max_length:,}."
        )
    return verdict


def _other_template(output: Output, model: StagedTokenizer) -> Problem:
    ours = "the built-in" if output.manifest.tokenizer.template_is_built_in else "another"
    theirs = "which has none" if model.template_is_built_in else "not with its own"
    detail = (
        f"The vocabulary is that of {redact(model.name)}, but the chats were rendered with {ours} "
        f"chat template, {theirs}. Run the job again, or serve the model with {_FOLDER} and pass "
        "verify its --chat-template."
    )
    return Problem("other_template", _FOLDER, detail)


def _vocabulary_differences(output: Output, model: StagedTokenizer) -> Iterator[str]:
    """Each way in which the two give other ids. Fingerprints alone can differ for no reason."""
    try:
        ours = stored_backend(output)
    except (TokenloomError, OSError):
        yield "its fingerprint differs, and the output's tokenizer cannot be read to compare them"
        return
    theirs = type(ours).from_buffer(output.storage.read(join(model.folder, "tokenizer.json")))
    known, wanted = theirs.get_vocab(), ours.get_vocab()
    if moved := [(id, text) for text, id in wanted.items() if known.get(text) != id]:
        first, text = min(moved)
        there = theirs.id_to_token(first)
        yield (
            f"its vocabulary has {len(known):,} tokens, the data's has {len(wanted):,}, and "
            f'{len(moved):,} ids do not mean the same (id {first} is "{text}" in the data, and '
            + ("unknown there)" if there is None else f'"{there}" there)')
        )
        return
    settings = [_settings(backend) for backend in (ours, theirs)]
    yield from (
        difference for difference in settings[0] if len({s[difference] for s in settings}) > 1
    )


def _settings(backend: Any) -> dict[str, object]:
    """The parts of a tokenizer that decide ids, each under the message for when it differs."""
    config = {part: json.dumps(value) for part, value in json.loads(backend.to_str()).items()}
    return {
        "it normalizes text in another way": config["normalizer"],
        "it splits words in another way": config["pre_tokenizer"],
        "it joins pieces in another way": config["model"],
        "it puts other special tokens around a text": (
            SpecialTokenFrame.of(backend, 1),
            SpecialTokenFrame.of(backend, 2),
        ),
    }

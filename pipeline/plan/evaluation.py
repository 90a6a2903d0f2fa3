"""The evaluation files that `--decontaminate` names."""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from tokenloom.pipeline.options.recipe import Recipe
from tokenloom.pipeline.parallel import in_parallel
from tokenloom.pipeline.plan import hub
from tokenloom.pipeline.plan.split_names import is_held_out
from tokenloom.transforms import readers
from tokenloom.transforms.core.errors import TokenloomError, sentences
from tokenloom.transforms.core.fingerprints import fingerprint
from tokenloom.transforms.postprocess.decontaminate import grams_of_items, index_of
from tokenloom.transforms.readers.settings import ReadSettings
from tokenloom.transforms.storage import File, Storage, canonical_url, redact
from tokenloom.transforms.storage.listing import Listing, list_inputs, merged
from tokenloom.transforms.writers.shards import sha256_of


@dataclass(frozen=True)
class EvaluationSet:
    files: list[File]
    # Of their content. Empty where there are none.
    fingerprint: str

    @classmethod
    def of(cls, recipe: Recipe, storage: Storage) -> "EvaluationSet":
        if not recipe.decontaminate:
            return cls([], "")
        files = merged([Listing(_files(it, storage), []) for it in recipe.decontaminate]).files
        checksums = in_parallel(lambda file: sha256_of(storage, file.url), files)
        return cls(files, fingerprint([redact(file.url) for file in files], checksums))

    def index(self, size: int, reading: ReadSettings) -> pa.Table:
        grams = []
        for number, file in enumerate(self.files):
            of_file = list(_grams_of_file(file, number, size, reading))
            if not any(map(len, of_file)):
                raise TokenloomError(f"{redact(file.url)} has no text to decontaminate against.")
            grams += of_file
        return index_of(grams)


def _files(name: str, storage: Storage) -> list[File]:
    """A dataset on the Hub, or a folder of one, stands for its evaluation splits."""
    if hub.is_dataset(url := canonical_url(name)):
        return hub.evaluation_files(url, storage)
    files = list_inputs([url], storage).files
    below = [it for it in files if url.startswith("hf://") and it.url.startswith(f"{url}/")]
    return [file for file in below if is_held_out(file.url.removeprefix(url))] or files


def _grams_of_file(file: File, number: int, size: int, reading: ReadSettings) -> Iterator[pa.Table]:
    offset = 0
    for unit in readers.split(file, reading.storage, reading.spill_folder, reading.limits):
        items = readers.load(unit, reading.storage, reading.limits).parse()
        for reject in items.rejects:
            raise TokenloomError(
                sentences(
                    f"{redact(file.url)}, line {reject.line + offset}: {reject.detail}",
                    "Mend this evaluation item, or its copies in the input would stay.",
                )
            )
        yield grams_of_items(items, size, number, offset)
        offset += items.line_count

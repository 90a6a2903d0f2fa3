from pathlib import Path

import pytest

from tests.vision import vision_folder  # noqa: F401
from tokenloom.pipeline.options.recipe import Recipe
from tokenloom.pipeline.plan.images import check_images
from tokenloom.pipeline.plan.tokenizer.staging import stage_tokenizer
from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.storage import Storage


@pytest.mark.parametrize(("installed", "pack"), [("5.10.4", False), ("5.20.1", True)])
def test_an_old_transformers_is_not_trusted_with_images(installed, pack, monkeypatch):
    monkeypatch.setattr("tokenloom.transforms.core.libraries.version", lambda _: installed)
    with pytest.raises(TokenloomError, match=f"images .* transformers {installed}"):
        check_images(Recipe(pack=pack), None)


def test_a_processor_that_failed_to_load_is_tried_again(vision_folder, tmp_path, monkeypatch):  # noqa: F811
    def cut_off(*_, **__):
        raise ConnectionError("The connection was reset")

    folder = vision_folder("llava")
    monkeypatch.setenv("TOKENLOOM_CACHE", str(tmp_path))
    with monkeypatch.context() as patch:
        patch.setattr("transformers.AutoProcessor.from_pretrained", cut_off)
        failed = stage_tokenizer(folder, Storage())
    with pytest.raises(TokenloomError, match="cannot be loaded: The connection was reset"):
        check_images(Recipe(), failed)
    assert stage_tokenizer(folder, Storage()).processor.name == "LlavaProcessor"
    assert Path(failed.folder, "tokenizer.json").exists()

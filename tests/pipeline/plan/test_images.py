import pytest

from tokenloom.pipeline.options.recipe import Recipe
from tokenloom.pipeline.plan.images import check_images
from tokenloom.transforms.core.errors import TokenloomError


@pytest.mark.parametrize(("installed", "pack"), [("5.10.4", False), ("5.20.1", True)])
def test_an_old_transformers_is_not_trusted_with_images(installed, pack, monkeypatch):
    monkeypatch.setattr("tokenloom.transforms.core.libraries.version", lambda _: installed)
    with pytest.raises(TokenloomError, match=f"images .* transformers {installed}"):
        check_images(Recipe(pack=pack), None)

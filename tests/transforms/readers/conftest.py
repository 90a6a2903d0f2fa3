import pytest

from tests.transforms.readers.reading import Folder
from tokenloom.transforms.storage import Storage


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


@pytest.fixture
def requests(monkeypatch):
    """The size of each ranged read."""
    sizes, read_range = [], Storage.read_range

    def counted(*arguments):
        sizes.append(len(data := read_range(*arguments)))
        return data

    monkeypatch.setattr(Storage, "read_range", counted)
    return sizes

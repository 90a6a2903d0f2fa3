import pytest

from tests.templates import save_smol_with


@pytest.fixture(scope="session")
def smol_with(tmp_path_factory):
    parent = tmp_path_factory.mktemp("templates")
    return lambda name: save_smol_with(name, parent)

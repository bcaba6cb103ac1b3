import pytest

from tests.support.models import save, tiny


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    return save(tiny(), tmp_path_factory.mktemp("llama"))

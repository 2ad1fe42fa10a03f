import pytest

from tests.providers.formats import FORMATS
from tests.providers.server import Provider


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture(params=FORMATS)
def format(request):
    return request.param


@pytest.fixture
def start(format, load, agent, provider):
    """Loads a palette with these settings, and opens a conversation through the real client."""
    return lambda **settings: format(load(**settings), agent, provider)

import pytest

from kerastrain.config.data import ConversionConfig
from kerastrain.workflows.convert import open_data


@pytest.fixture(scope="session")
def sample():
    """Small grey images."""
    return open_data("sample", ConversionConfig())

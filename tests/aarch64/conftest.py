"""Run these tests with scripts/aarch64, which sets up and builds what they use.

Those marked `quick` are all that `scripts/aarch64 test` runs without --full.
"""

import pytest
from served_model import ServedModel


def pytest_configure(config):
    config.addinivalue_line("markers", "quick: also runs without --full")


@pytest.fixture(scope="session")
def served_model(tmp_path_factory):
    return ServedModel(tmp_path_factory.mktemp("package"))

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def build():
    return Path(os.environ.get("PYPLEX_TEST_BUILD", ROOT / "build"))


@pytest.fixture(scope="session")
def workshop(tmp_path_factory):
    """For the tests that run inside `pyplex python`. They share what has been compiled."""
    folder = tmp_path_factory.mktemp("workshop")
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder)
    from _pyplex_compiler.toolchain import Toolchain
    from _pyplex_compiler.variants import Workshop

    files = [*ROOT.glob("compiler/kernels/*"), *ROOT.glob("compiler/support/*")]
    sources = {each.name: each.read_text() for each in [*files, ROOT / "interpreter/region_abi.h"]}
    return Workshop(Toolchain(folder, sources), print)

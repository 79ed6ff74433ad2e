import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).resolve().parents[1] / "server"))
pytest.register_assert_rewrite("harness", "processes", "server_load")

import os
import sys
from pathlib import Path

sys.path += [str(Path(__file__).parents[1] / name) for name in ("adoption", "server")]

# The libraries were installed without .pyc files, and compiling them takes seconds each time.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ.pop("PYPLEX_PYTHON", None)

"""Writes a torch.package from a few lines of source. It needs no torch."""

import json
import os
import textwrap
import zipfile
from pathlib import Path

MODULES = ("collections", "ctypes", "multiprocessing", "os", "queue", "threading", "time", "torch")


def place_source(target, source, **config):
    """The model is what the source names `model`. It has the modules above."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if config:
        Path(f"{target}.json").write_text(json.dumps(config))
    with zipfile.ZipFile(partial := target.with_name(".partial"), "w") as package:
        package.writestr("package/.data/version", "6\n")
        package.writestr("package/.data/extern_modules", "\n".join(("builtins", *MODULES)))
        package.writestr("package/model/model.pkl", b"csource\nmodel\n.")
        imports = f"import {', '.join(MODULES)}\n"
        package.writestr("package/source.py", imports + textwrap.dedent(source))
    os.replace(partial, target)

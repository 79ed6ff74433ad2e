"""Names for classes and code that are the same in every process."""

from __future__ import annotations

import functools
import hashlib
import re
import sys
from types import CodeType
from typing import Any

# torch.package puts this before the name of each module, with a number that differs on each load.
# So does script_modules, for a model.py.
_MANGLED_PREFIX = re.compile(r"(<torch_package_\d+>|_pyplex_model_\d+)\.")
_LIBRARIES = {*sys.stdlib_module_names, "torch", "numpy", "_pyplex"}


def demangle(text: str) -> str:
    return _MANGLED_PREFIX.sub("", text)


def class_label(kind: type) -> str:
    return demangle(f"{kind.__module__}.{kind.__qualname__}")


def is_library(module_name: object) -> bool:
    """Whether we take this module's code to have no state that a model depends on.

    torch.nn's layers are a model's own code: they read its attributes, and the global hooks.
    """
    name = str(module_name)
    return name.partition(".")[0] in _LIBRARIES and not name.startswith("torch.nn.modules.")


def digest(data: str | bytes) -> str:
    text = data.encode(errors="backslashreplace") if isinstance(data, str) else data
    return hashlib.sha256(text).hexdigest()[:16]


@functools.lru_cache(maxsize=1024)
def code_digest(code: CodeType) -> str:
    """Depends on what the code does and on the version of Python, but not on where it is."""
    return digest(repr((code.co_code, code.co_names, _constant_text(code.co_consts))))


def _constant_text(constant: Any) -> str:
    if isinstance(constant, CodeType):
        return code_digest(constant)
    if isinstance(constant, tuple):
        return f"({', '.join(map(_constant_text, constant))})"
    if isinstance(constant, frozenset):
        return f"{{{', '.join(sorted(map(_constant_text, constant)))}}}"
    return repr(constant)

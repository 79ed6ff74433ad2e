"""Answers the scripts' questions about the Python that runs it. It imports nothing heavy.

embeddable      prints its executable, if pyplex can build a bridge for it
base            the same, if it can also make a venv
has MODULE...   succeeds if it is embeddable and has those modules
pybind11        prints the include folder of its pybind11, if that is version 3 or later
"""

import importlib
import importlib.util
import sys
import sysconfig
from pathlib import Path


def fail(reason: str) -> None:
    sys.exit(f"{sys.executable} {reason}")


def check_embeddable() -> None:
    major, minor = sys.version_info[:2]
    if (major, minor) < (3, 10):
        fail(f"is Python {major}.{minor}, and pyplex needs 3.10 or later")
    remedy = f"On Debian and Ubuntu, install libpython{major}.{minor}-dev"
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        fail(f"has no Python.h. {remedy}")
    # conda's executable is linked statically, yet has a shared library beside it.
    library = f"libpython{sysconfig.get_config_var('LDVERSION')}.so*"
    configured = Path(sysconfig.get_config_var("LIBDIR"))
    multiarch = configured / (sysconfig.get_config_var("MULTIARCH") or "")
    folders = [configured, multiarch, Path(sys.base_prefix, "lib")]
    if not any(any(folder.glob(library)) for folder in folders):
        fail(f"has no shared libpython. {remedy}; elsewhere, configure it with --enable-shared")


def check_modules(*modules: str) -> None:
    missing = [module for module in modules if importlib.util.find_spec(module) is None]
    if missing:
        fail(f"lacks {', '.join(missing)}")


def main(question: str, *arguments: str) -> None:
    if question == "pybind11":
        pybind11 = importlib.import_module("pybind11")
        if pybind11.version_info[0] < 3:
            fail(f"has pybind11 {pybind11.__version__}, and pyplex needs 3")
        print(pybind11.get_include())
        return
    check_embeddable()
    if question == "has":
        check_modules(*arguments)
        return
    if question == "base":
        check_modules("venv", "ensurepip")
    print(sys.executable)


if __name__ == "__main__":
    main(*sys.argv[1:])

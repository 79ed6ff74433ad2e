"""The rules that the bridge's sources follow."""

import ast
import re
import runpy
import subprocess
import sys
from pathlib import Path

INTERPRETER = Path(__file__).resolve().parents[2] / "interpreter"
TORCH_COMPAT = INTERPRETER / "python/_pyplex/torch_compat.py"

# Private names that are CPython's.
PYTHONS = {"_asdict", "_current_frames", "_exit", "_fields", "_getframe", "_handle", "_replace"}


def test_only_torch_compat_uses_private_names():
    found = set()
    for path in set(INTERPRETER.glob("python/**/*.py")) - {TORCH_COMPAT}:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self":
                found.add(node.attr)
            elif isinstance(node, ast.ImportFrom) and (node.module or "").startswith("torch"):
                found.update(node.module.split("."), (alias.name for alias in node.names))
    assert {name for name in found if re.match("_[^_]", name)} - {"_source"} == PYTHONS


def test_this_torch_has_every_name_in_torch_compat():
    compat = runpy.run_path(str(TORCH_COMPAT))
    for name in compat["_NAMES"]:
        assert compat["__getattr__"](name) is not None


def test_an_interrupt_at_any_line_leaves_nothing_behind():
    script = Path(__file__).with_name("interrupt_sweep.py")
    subprocess.run([sys.executable, "-B", script], check=True, timeout=120)


def test_the_stamp_follows_the_contents_of_each_file(tmp_path):
    def stamp(folder, *texts):
        (tmp_path / folder).mkdir()
        paths = [tmp_path / folder / str(number) for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text)
        output = tmp_path / "stamp.h"
        options = [f"-DFILES={'|'.join(map(str, paths))}", f"-DOUTPUT={output}"]
        subprocess.run(["cmake", *options, "-P", INTERPRETER / "Stamp.cmake"], check=True)
        return output.read_text()

    first = stamp("first", "header", "python")
    assert stamp("elsewhere", "header", "python") == first
    assert stamp("header", "header 2", "python") != first
    assert stamp("python", "header", "python 2") != first

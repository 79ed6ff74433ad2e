"""scripts/lib/check_layers.py, on small trees of source files."""

import sys
from pathlib import Path

import pytest


@pytest.fixture
def check(run, root):
    """Takes what each file includes, and returns the lines that the check prints."""

    def check(tree, status):
        for name, headers in tree.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text("".join(f"#include {header}\n" for header in headers.split()))
        script = root / "scripts/lib/check_layers.py"
        return run(sys.executable, script, *tree, status=status).stderr.splitlines()

    return check


def test_includes_that_point_down_pass(check):
    tree = {
        "base/text.h": "<string>",
        "runtime/include/pyplex/value.h": "",
        "runtime/values/access.h": '<pyplex/value.h> "base/text.h"',
        "runtime/engine/engine.cpp": '"runtime/values/access.h" "generated.inc"',
        "server/errors.h": "<pyplex/value.h>",
        "server/http/listener.cpp": '"server/errors.h"',
        "tests/runtime/engine_test.cpp": '"runtime/values/access.h"',
    }
    assert check(tree, 0) == []


@pytest.mark.parametrize("spelling", ['"{}"', "<{}>", '"../../{}"'])
@pytest.mark.parametrize(
    ("file", "header", "rule"),
    [
        ("runtime/engine/engine.cpp", "runtime/scheduler/pool.h", "in a higher layer"),
        ("loader/link/image.cpp", "loader/namespace.h", "in a higher layer"),
        ("server/pools/pool.cpp", "runtime/values/access.h", "private"),
        ("tools/cli/options.cpp", "runtime/archive/archive.h", "private"),
        ("loader/elf/file.cpp", "runtime/include/pyplex/value.h", "private"),
    ],
)
def test_a_wrong_include_is_named(check, spelling, file, header, rule):
    [problem] = check({header: "", file: "<vector> " + spelling.format(header)}, 1)
    assert problem.startswith(f"{file}:2: includes {header}, which is {rule}")


def test_a_new_folder_must_join_the_table(check):
    [problem] = check({"runtime/extras/a.h": "", "runtime/api/b.cpp": '"runtime/extras/a.h"'}, 1)
    assert problem.startswith("runtime/extras/a.h: is in no layer")


def test_a_cycle_may_have_four_modules_but_not_five(check):
    def ring(names):
        tree = {"base/user.cpp": '"base/a.h"', "base/leaf.h": ""}
        for name, following in zip(names, names[1:] + names[0], strict=True):
            tree[f"base/{name}.h"] = '"base/leaf.h"'
            tree[f"base/{name}.cpp"] = f'"base/{name}.h" "base/{following}.h"'
        return tree

    assert check(ring("abcd"), 0) == []
    [problem] = check(ring("abcde"), 1)
    assert problem.endswith("5 modules, over 4: base/a, base/b, base/c, base/d, base/e")

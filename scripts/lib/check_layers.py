"""Usage: check_layers.py FILE...

Checks the #include lines of the FILEs against the tables below, and prints each one that breaks a
rule. Run it from the repository's root. The rules are:

- A layer includes only itself and the layers below it.
- A component includes only the parts of other components that it is allowed.
- No include cycle has more than MAX_CYCLE modules. A module is a header and its source file.
"""

import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

# Each component's layers, lowest first. A layer is a folder, or a module outside the folders.
# A component with none is one layer.
LAYERS = {
    "base": "",
    "loader": "include thread_hook crash_hook wrap_hook arch support elf heap tls link libc "
    "teardown namespace crashes",
    "interpreter": "",
    "runtime": "include values archive python engine scheduler replicas batching manager api "
    "diagnostics",
    "server": "errors seconds options json telemetry inference pools repository http service "
    "openai kserve grpc signals start_up server",
    "tools": "support cli python_host commands main interactive_embedded_interpreter",
    "compiler": "kernels support sources",
    "compat": "",
    "examples": "",
}

# What each component may include from the others. The rest of those is private.
ALLOWED = {
    "loader": "base",
    "interpreter": "base/huge_pages.h",
    "runtime": "base loader/include loader/thread_hook.h loader/crash_hook.h loader/wrap_hook.h "
    "interpreter/bridge_abi.h "
    "interpreter/dlpack_codes.h",
    "server": "base runtime/include",
    "tools": "base runtime/include server compiler/sources.h",
    "compat": "runtime/include",
    "examples": "loader/include runtime/include compat/include",
}

MAX_CYCLE = 4

_INCLUDE = re.compile(r'\s*#\s*include\s*(["<])([^">]+)')
_SEARCH_PATH = [Path(), Path("loader/include"), Path("runtime/include"), Path("compat/include")]


def includes(file: Path) -> Iterator[tuple[int, Path]]:
    """The line and the path of each of the repository's files that `file` includes."""
    for number, line in enumerate(file.read_text().splitlines(), 1):
        if match := _INCLUDE.match(line):
            folders = [file.parent, *_SEARCH_PATH] if match[1] == '"' else _SEARCH_PATH
            if found := [path for folder in folders if (path := folder / match[2]).is_file()]:
                yield number, Path(os.path.normpath(found[0]))


def level(file: Path) -> int | None:
    """The position of the file's layer in its component. None if the table lacks it."""
    layers, name = LAYERS[file.parts[0]].split(), Path(file.parts[1]).stem
    if not layers:
        return 0
    return layers.index(name) if name in layers else None


def broken_rule(file: Path, header: Path) -> str | None:
    component = file.parts[0]
    if header.parts[0] != component:
        allowed = ALLOWED.get(component, "").split()
        if not any(header.is_relative_to(path) for path in allowed):
            return f"which is private: {component}/ may include {', '.join(allowed) or 'no other'}"
    elif (own := level(file)) is not None and (level(header) or 0) > own:
        return "which is in a higher layer"
    return None


def cycles(graph: dict[Path, set[Path]]) -> set[frozenset[Path]]:
    """The largest sets of modules in which each reaches all the others."""
    reached: dict[Path, set[Path]] = {}
    for start in graph:
        reached[start], pending = set(), {start}
        while pending:
            reached[start] |= pending
            pending = {to for module in pending for to in graph.get(module, ())} - reached[start]
    return {
        frozenset(other for other in others if start in reached.get(other, ()))
        for start, others in reached.items()
    }


def problems(files: list[Path]) -> Iterator[str]:
    graph = defaultdict(set)
    for file in files:
        if file.parts[0] not in LAYERS:
            continue
        if level(file) is None:
            yield f"{file}: is in no layer: add it to the table in scripts/lib/check_layers.py"
        for line, header in includes(file):
            graph[file.with_suffix("")].add(header.with_suffix(""))
            if rule := broken_rule(file, header):
                yield f"{file}:{line}: includes {header}, {rule}"
    for cycle in sorted(sorted(map(str, modules)) for modules in cycles(graph)):
        if len(cycle) > MAX_CYCLE:
            yield f"an include cycle has {len(cycle)} modules, over {MAX_CYCLE}: {', '.join(cycle)}"


if __name__ == "__main__":
    sys.exit("\n".join(problems([Path(argument) for argument in sys.argv[1:]])) or 0)

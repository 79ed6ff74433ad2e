"""Usage: run_clang_tidy.py CLANG_TIDY BUILD JOBS FILE...

Runs clang-tidy once on each FILE that the build compiles. Left to itself it would check a file
once for every compile command, such as one for each bridge.

Most of its time goes on the standard library's headers, so files with the same flags are checked
together. If such a batch fails, perhaps only because two files use one private name, its halves
are checked, down to single files.
"""

import itertools
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

BATCH_SIZE = 32
ARGUMENTS = [
    "--quiet",
    f"--config-file={Path(__file__).resolve().parents[2] / '.clang-tidy'}",
    "--extra-arg=-w",  # The build's warning flags are meant for its own compiler.
    "--extra-arg=-Wno-error",
    "--extra-arg=-D_Py_USE_GCC_BUILTIN_ATOMICS=1",  # Python 3.13.0 misses this clang's atomics.
    "--extra-arg-before=--sysroot=/",  # conda-forge's clang would look in its environment.
]


class Recipe(NamedTuple):
    """A compile command without its files."""

    directory: str
    command: tuple[str, ...]
    suffix: str


def sources_in(compiled: Path) -> list[Path]:
    """The file itself, or those that it includes if CMake made it for a unity build."""
    if compiled.parent.name != "Unity":
        return [compiled.resolve()]
    return [Path(name).resolve() for name in re.findall('#include "(.*)"', compiled.read_text())]


def group_by_recipe(build: str, wanted: set[Path]) -> dict[Recipe, list[Path]]:
    groups = defaultdict(list)
    for entry in json.loads(Path(build, "compile_commands.json").read_text()):
        command = tuple(
            itertools.takewhile(lambda word: word != "-o", shlex.split(entry["command"]))
        )
        for source in sources_in(Path(entry["directory"], entry["file"])):
            if source in wanted:
                wanted = wanted - {source}
                groups[Recipe(entry["directory"], command, source.suffix)].append(source)
    return groups


def count_failures(clang_tidy: str, recipe: Recipe, sources: list[Path]) -> int:
    with tempfile.TemporaryDirectory() as folder:
        main_file = sources[0]
        if len(sources) > 1:
            main_file = Path(folder, f"batch{recipe.suffix}")
            main_file.write_text("".join(f'#include "{each}"  // NOLINT\n' for each in sources))
        arguments = [*recipe.command, "-c", str(main_file)]
        entry = {"directory": recipe.directory, "file": str(main_file), "arguments": arguments}
        Path(folder, "compile_commands.json").write_text(json.dumps([entry]))
        command = [clang_tidy, *ARGUMENTS, "-p", folder, str(main_file)]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode == 0:
        return 0
    if len(sources) == 1:
        print(f"{os.path.relpath(main_file)}:\n{result.stdout or result.stderr}", flush=True)
        return 1
    # Files that share a name tend to be neighbours.
    return sum(count_failures(clang_tidy, recipe, sources[start::2]) for start in (0, 1))


def main(clang_tidy: str, build: str, jobs: str, *files: str) -> int:
    groups = group_by_recipe(build, {Path(file).resolve() for file in files})
    batches = [
        (recipe, sources[start : start + BATCH_SIZE])
        for recipe, sources in groups.items()
        for start in range(0, len(sources), BATCH_SIZE)
    ]
    with ThreadPoolExecutor(int(jobs)) as pool:
        failures = sum(pool.map(lambda batch: count_failures(clang_tidy, *batch), batches))
    print(f"clang-tidy checked {sum(map(len, groups.values()))} files, and {failures} failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

"""Usage: run_clang_tidy.py CLANG_TIDY BUILD JOBS FILE...

Runs clang-tidy once on each FILE that the build compiles. Left to itself it would check a file
once for every compile command, such as one for each bridge.
"""

import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

EXTRA_ARGUMENTS = [
    "--extra-arg=-w",  # The build's warning flags are meant for its own compiler.
    "--extra-arg=-Wno-error",
    "--extra-arg-before=--sysroot=/",  # conda-forge's clang would look in its environment.
]


def main(clang_tidy: str, build: str, jobs: str, *files: str) -> int:
    wanted = {Path(file).resolve() for file in files}
    commands: dict[Path, object] = {}
    for entry in json.loads(Path(build, "compile_commands.json").read_text()):
        source = Path(entry["directory"], entry["file"]).resolve()
        if source in wanted:
            commands.setdefault(source, entry)

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(int(jobs)) as pool:
        Path(folder, "compile_commands.json").write_text(json.dumps(list(commands.values())))

        def passes(source: Path) -> bool:
            command = [clang_tidy, "--quiet", "-p", folder, *EXTRA_ARGUMENTS, str(source)]
            result = subprocess.run(command, capture_output=True, text=True, errors="replace")
            if result.returncode != 0:
                print(f"{os.path.relpath(source)}:\n{result.stdout or result.stderr}", flush=True)
            return result.returncode == 0

        failures = list(pool.map(passes, commands)).count(False)
    print(f"clang-tidy checked {len(commands)} files, and {failures} failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

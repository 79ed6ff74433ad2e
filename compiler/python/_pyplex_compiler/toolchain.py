"""Runs the C++ compiler.

Inductor could do that, but it compiles for the very CPU that it runs on. These flags ask only
for the instruction set that the file records.
"""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from _pyplex.regions.libraries import instruction_set

from .errors import Failure

# Each is a subset of what torch requires before it reports that instruction set.
_TARGET_FLAGS = {
    "AVX512": "-mavx512f -mavx512dq -mavx512vl -mavx512bw -mfma -mf16c -DCPU_CAPABILITY_AVX512",
    "AVX2": "-mavx2 -mfma -mf16c -DCPU_CAPABILITY_AVX2",
    "NEON": "-DCPU_CAPABILITY_NEON -DAT_BUILD_ARM_VEC256_WITH_SLEEF",
}
_FLAGS = "-std=c++20 -fPIC -fopenmp -w -DNDEBUG -fno-math-errno -fno-trapping-math"
_FLAGS += " -ffunction-sections -fno-semantic-interposition"
_TORCH_MACROS = "-DTORCH_INDUCTOR_CPP_WRAPPER -DSTANDALONE_TORCH_HEADER"
_GRAPH_HEADER = """
#include <torch/csrc/inductor/aoti_include/cpu.h>
#include <torch/csrc/inductor/cpp_prefix.h>
#include "kernels.h"
"""
# Anything else that a library exported could take the place of another graph's.
_EXPORTS = "{ global: AOTInductor*; pyplex[A-Z]*; local: *; };"


class CompileError(Exception):
    pass


def find_compiler() -> list[str]:
    command = shlex.split(os.environ.get("CXX", "")) or ["g++"]
    if shutil.which(command[0]) is None:
        raise Failure(
            f"optimising needs a C++ compiler, and there is no {command[0]}. "
            "Install g++, or name another in the variable CXX"
        )
    return command


class Toolchain:
    """It works in `folder`. `sources` has the kernels and the support library, by file name."""

    def __init__(self, folder: Path, sources: Mapping[str, str]) -> None:
        from torch.utils import cpp_extension

        self.folder = folder
        for name, text in {**sources, "graph.h": _GRAPH_HEADER, "exports.map": _EXPORTS}.items():
            (folder / name).write_text(text)
        self._kernel_sources = sorted(
            n for n in sources if n.endswith(".cpp") and n != "support.cpp"
        )
        self._compiler = [*find_compiler(), *_FLAGS.split(), f"-I{folder}"]
        self._compiler += _TARGET_FLAGS.get(instruction_set(), "").split()
        self._compiler += [f"-isystem{path}" for path in cpp_extension.include_paths()]
        self._compiler += [f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"]
        self._libraries = [f"-L{path}" for path in cpp_extension.library_paths()]
        # As in eager's own loops, a product is rounded before it is added.
        self._graph_flags = [*_TORCH_MACROS.split(), "-ffp-contract=off"]

    def prepare(self) -> bytes:
        """Compiles what every graph needs, and returns the support library."""
        kernels = "".join(f'#include "{name}"\n' for name in self._kernel_sources)
        (self.folder / "all_kernels.cpp").write_text(kernels)
        dtype = {torch.float64: "Double", torch.float16: "Half", torch.bfloat16: "BFloat16"}
        default_dtype = f"-DPYPLEX_DEFAULT_DTYPE={dtype.get(torch.get_default_dtype(), 'Float')}"
        try:
            self._run_all(
                # Without -c, a linker option in CXX would make this link too.
                [*self._graph_flags, "-O2", "-xc++-header", "-c", "graph.h", "-o", "graph.h.gch"],
                ["-O2", default_dtype, "-c", "support.cpp"],
                ["-O2", "-ffp-contract=fast", "-c", "all_kernels.cpp"],
            )
            self._link("support.so", ["support.o", "-ltorch_python"])
        except CompileError as error:
            raise Failure(
                f"{self._compiler[0]} cannot compile against this torch:\n{error}"
            ) from None
        return (self.folder / "support.so").read_bytes()

    def build_graph(self, interface: str, calls: str, loops: str, objects: list[str]) -> bytes:
        """Takes three parts of Inductor's source, and its constants. Raises CompileError."""
        parts = {"calls": (calls, ["-O1"]), "loops": (loops, ["-O3", "-fno-tree-loop-vectorize"])}
        if not (self.folder / "interface.o").exists():
            parts["interface"] = interface, ["-O1"]
        commands = []
        for name, (source, flags) in parts.items():
            (self.folder / f"{name}.cpp").write_text(source)
            commands.append(
                [*self._graph_flags, *flags, "-include", "graph.h", "-c", f"{name}.cpp"]
            )
        self._run_all(*commands)
        self._link("graph.so", ["calls.o", "loops.o", "interface.o", "all_kernels.o", *objects])
        return (self.folder / "graph.so").read_bytes()

    def _link(self, name: str, inputs: Iterable[str]) -> None:
        # There is no search path: torch has loaded its libraries before any of ours is opened.
        options = "-Wl,--version-script=exports.map,--as-needed,--gc-sections,-z,now,-z,noexecstack"
        libraries = [*self._libraries, "-ltorch_cpu", "-lc10"]
        self._run(["-shared", "-s", options, *inputs, *libraries, "-o", name])

    def _run_all(self, *commands: list[str]) -> None:
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            list(pool.map(self._run, commands))

    def _run(self, arguments: list[str]) -> None:
        result = subprocess.run(
            [*self._compiler, *arguments],
            cwd=self.folder,
            env={**os.environ, "TMPDIR": str(self.folder)},
            capture_output=True,
            text=True,
            errors="replace",
        )
        if result.returncode != 0:
            lines = result.stderr.splitlines()
            # The linker's own lines name the cause. GCC then only adds that the linker failed.
            errors = [line for line in lines if "error" in line and not line.startswith("collect2")]
            raise CompileError("\n".join(errors[:5] or lines[-5:]))

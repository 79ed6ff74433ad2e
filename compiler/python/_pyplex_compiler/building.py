"""From an exported graph to a shared library."""

from __future__ import annotations

import enum
import re
import shutil
from typing import Any, NamedTuple

from _pyplex.regions.libraries import instruction_set

from . import lowerings
from . import torch_internals as internals
from .errors import Refusal, first_line
from .exporting import Exported
from .toolchain import CompileError, Toolchain

# Inductor splits its loops for this many threads, and they run on as many of those as there are.
_MAX_THREADS = 16


class Kernels(enum.Enum):
    """Whose code multiplies matrices, convolves and attends."""

    PYPLEX = "pyplex's kernels"
    TORCH = "torch's kernels"


class Built(NamedTuple):
    library: bytes
    conditions: list[str]
    calls_our_kernels: bool


def build(exported: Exported, kernels: Kernels, toolchain: Toolchain) -> Built:
    """This uses up the graph. Raises Refusal."""
    folder = toolchain.folder / "generated"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    on_cpu = exported.device == "cpu"
    options: dict[str, Any] = {
        "aot_inductor.output_path": str(folder / "graph.so"),
        "aot_inductor.package": True,
        "aot_inductor.package_cpp_only": on_cpu,
        "aot_inductor.precompile_headers": False,
        "aot_inductor.embed_kernel_binary": not on_cpu,
        "compile_threads": 1,
        "emulate_precision_casts": True,  # round each 16-bit result, as eager does
        "cpp.march": "",  # what Inductor compiles itself is for any CPU, and not just for this one
        "cpp.threads": _MAX_THREADS,
        "cpp.min_chunk_size": 2048,
        "force_layout_optimization": on_cpu,
        "size_asserts": False,
    }
    replaced = lowerings.LOWERINGS if kernels is Kernels.PYPLEX else {}
    try:
        with internals.replacing_lowerings(replaced):
            files = internals.generate_code(exported.graph, instruction_set(), options)
        conditions = exported.conditions()
    except Exception as error:
        raise Refusal(f"AOTInductor failed: {_cause(error)}") from error
    finally:
        internals.reset_caches()

    text = next(folder.rglob("*.wrapper.cpp")).read_text()
    if "aoti_torch_proxy_executor_call_function" in text:
        raise Refusal("it uses an operator that AOTInductor cannot call directly")
    if not on_cpu:
        return Built(next(folder.rglob("*.so")).read_bytes(), conditions, False)

    uses_ours = lowerings.NAMESPACE in text
    objects = [each for each in files if each.endswith(".o")]
    try:
        return Built(toolchain.build_graph(*_split(text), objects), conditions, uses_ours)
    except CompileError as error:
        raise Refusal(f"its code does not compile: {_cause(error)}") from error


def _cause(error: Exception) -> str:
    """A C++ compiler's first error comes after its command and a file's name."""
    found = re.search(r"(?m)^\S+: (?:fatal )?error: (.{1,150})", str(error))
    return found[1] if found else first_line(error)


def _split(source: str) -> tuple[str, str, str]:
    """The C interface, which is the same for every graph; the graph's calls; and its loops."""
    interface, end, rest = source.partition('} // extern "C"')
    calls, *loops = rest.split("#include <torch/csrc/inductor/cpp_prefix.h>")
    if not end or "#pragma omp" in calls:
        raise Refusal("this version of torch lays its code out in a way that is new to pyplex")
    # A graph that fails is run again eagerly, and that reports the error.
    interface = re.sub(r'std::cerr << "(Error: |Unknown exception)[^;]*;', "", interface)
    # These checks are off unless a variable turns them on, but take longest to compile.
    calls = re.sub(r"(?m)^ *__check_inputs_outputs\(.*;$", "", calls)
    return interface[interface.index("#include") :] + end, calls, "".join(map(_make_safe, loops))


def _make_safe(source: str) -> str:
    """Fits one of Inductor's functions to a server."""
    # These lines point a global at a local, so two threads cannot run them. Without them a division
    # by zero throws at once.
    source = re.sub(r"(?m)^.*inductor_cpu_\w*integer_div_error.*\n", "", source)
    source = source.replace(
        f"num_threads({_MAX_THREADS})",
        f"num_threads(std::min({_MAX_THREADS}, omp_get_max_threads()))",
    )
    # An exception that leaves a parallel loop ends the process, so a function that checks an index
    # runs on one thread.
    if re.search(r"TORCH_CHECK|throw |floor_divide_integral|\bmod\(", source):
        source = re.sub(r"(?m)^ *#pragma omp (?!simd|declare).*$", "", source)
    return source

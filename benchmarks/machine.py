"""The CPU that the benchmark runs on."""

import platform
from pathlib import Path

# The widest first. Virtual machines give many generations of a CPU one name, and these differ.
_VECTOR_EXTENSIONS = {"avx512f": "AVX-512", "avx2": "AVX2", "sve": "SVE"}


def _cpu_field(*names: str) -> str:
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        name, _, value = line.partition(":")
        if name.strip() in names:
            return value.strip()
    return ""


def cpu_features() -> list[str]:
    return _cpu_field("flags", "Features").split()


def cpu_name() -> str:
    name, features = _cpu_field("model name") or platform.machine(), cpu_features()
    widest = next((text for flag, text in _VECTOR_EXTENSIONS.items() if flag in features), None)
    return f"{name} ({widest})" if widest else name

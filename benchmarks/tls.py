"""The exact instructions of one access to a thread-local variable: see programs/tls_probe.cpp."""

import ctypes
import os
import platform
import signal
import subprocess
from pathlib import Path

from benchmarks.results import Comparison, Entry, Findings, Target
from benchmarks.settings import BenchmarkError, Settings, Unavailable

DIALECTS = {"traditional": "`__tls_get_addr`", "descriptor": "TLSDESC"}
_TRACEME, _CONT, _SINGLESTEP = 0, 7, 9


def _command(folder: Path) -> list[str]:
    return [str(folder / "probe"), *(str(folder / f"{dialect}.so") for dialect in DIALECTS)]


def _count_by_stepping(folder: Path) -> list[int]:
    """The instructions between each pair of marks."""
    ptrace = ctypes.CDLL(None, use_errno=True).ptrace
    ptrace.argtypes = [ctypes.c_int, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p]

    def trace_me() -> None:
        if ptrace(_TRACEME, 0, None, None) != 0:
            raise OSError(ctypes.get_errno())

    try:
        probe = subprocess.Popen(_command(folder), preexec_fn=trace_me)
    except subprocess.SubprocessError as error:
        raise Unavailable("this system does not allow ptrace") from error
    counts: list[int] = []
    counting = False
    while os.WIFSTOPPED(status := os.waitpid(probe.pid, 0)[1]):
        stop, passed_on = os.WSTOPSIG(status), 0
        if stop == signal.SIGURG:
            if counting := not counting:
                counts.append(0)
        elif stop != signal.SIGTRAP:
            passed_on = stop
        elif counting:
            counts[-1] += 1
        ptrace(_SINGLESTEP if counting else _CONT, probe.pid, None, passed_on)
    probe.returncode = os.waitstatus_to_exitcode(status)
    return _checked(counts, probe.returncode)


def _count_in_qemu(folder: Path) -> list[int]:
    """The same, from a log that has a line for each instruction and each system call."""
    logging = ["-one-insn-per-tb", "-d", "exec,nochain,strace", "-D", "/dev/stdout"]
    command = [str(folder / "emulator"), *logging, *_command(folder)]
    counts: list[int] = []
    counting = False
    with subprocess.Popen(command, stdout=subprocess.PIPE) as qemu:
        assert qemu.stdout
        for line in qemu.stdout:
            if line.startswith(b"Trace "):
                if counting:
                    counts[-1] += 1
            elif b" kill(" in line and (counting := not counting):
                counts.append(0)
    return _checked(counts, qemu.returncode)


def _checked(counts: list[int], status: int) -> list[int]:
    # Every call of the empty function runs the same instructions.
    if status != 0 or len(counts) != 4 * len(DIALECTS) or len(set(counts[::2])) != 1:
        raise BenchmarkError(f"the TLS probe ended with status {status} and the counts {counts}")
    return counts


def measure(settings: Settings) -> Findings:
    methods = [(platform.machine().replace("_", "-"), "tls", _count_by_stepping)]
    if platform.machine() == "x86_64":
        methods.append(("aarch64", "tls-aarch64", _count_in_qemu))
    findings = Findings()
    for architecture, probe, count in methods:
        try:
            counts, note = count(settings.setup(probe)), ""
        except Unavailable as reason:
            counts, note = [], str(reason)
        costs = [float(full - empty) for empty, full in zip(counts[::2], counts[1::2], strict=True)]
        glibcs, ours = costs[: len(DIALECTS)], costs[len(DIALECTS) :]
        for index, dialect in enumerate(DIALECTS.values()):
            title = f"A TLS access on {architecture}, by {dialect}"
            pyplex = Entry("pyplex", ours[index : index + 1], note=note)
            glibc = Entry("glibc's dynamic path", glibcs[index : index + 1], note=note)
            findings.comparisons.append(Comparison(title, "instructions", [pyplex, glibc]))
            findings.targets.append(
                Target(f"{title}: pyplex's instructions / glibc's", pyplex.over(glibc), at_most=1)
            )
    return findings

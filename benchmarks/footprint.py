"""The memory of other processes, from /proc."""

import contextlib
import mmap
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

MIB = 1 << 20
# The bits of an entry in pagemap for a page that is present, and is a file's or shared.
_PRESENT_FILE_PAGE = np.uint64(1 << 63 | 1 << 61)


def _rollup_mib(pid: int) -> dict[str, float]:
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()[1:]
    return {name.rstrip(":"): int(kib) / 1024 for name, kib, _ in map(str.split, lines)}


def _memory_files_mib(pid: int) -> dict[int, float]:
    """The size of each memfd that the process has open, by inode."""
    sizes = {}
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):  # it was closed meanwhile
            if str(link.readlink()).startswith("/memfd:"):
                status = link.stat()
                sizes[status.st_ino] = status.st_blocks * 512 / MIB
    return sizes


def private_mib(pids: Sequence[int]) -> float:
    return sum(_rollup_mib(pid)["Anonymous"] for pid in pids)


def pss_mib(pids: Sequence[int]) -> float:
    """PSS, and the pages of memory files that are filled but not mapped, which PSS leaves out."""
    total = 0.0
    for pid in pids:
        rollup, files = _rollup_mib(pid), sum(_memory_files_mib(pid).values())
        total += rollup["Pss"] + max(0.0, files - rollup.get("Pss_Shmem", 0.0))
    return total


def with_descendants(pids: Sequence[int]) -> list[int]:
    children = defaultdict(list)
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):  # it ended meanwhile
            state, parent = path.read_text().rpartition(")")[2].split()[:2]
            if state != "Z":
                children[int(parent)].append(int(path.parent.name))
    family = list(pids)
    for pid in family:
        family += children[pid]
    return family


def alone_mib(pids: Sequence[int]) -> float:
    """What pss_mib would give for these and their descendants if no other process were running.

    PSS divides a library's pages among all who map them, so a system would look smaller
    while others run. This counts each page of a file once, and in full.
    """
    family = with_descendants(pids)
    memory_files = {inode: mib for pid in family for inode, mib in _memory_files_mib(pid).items()}
    pages = defaultdict(list)
    for pid in family:
        with open(f"/proc/{pid}/pagemap", "rb") as pagemap:
            for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
                addresses, _, offset, device, inode, *_ = line.split()
                if inode == "0" or ("/memfd:" in line and int(inode) in memory_files):
                    continue
                start, end = (int(each, 16) // mmap.PAGESIZE for each in addresses.split("-"))
                pagemap.seek(8 * start)
                entries = np.frombuffer(pagemap.read(8 * (end - start)), np.uint64)
                resident = entries & _PRESENT_FILE_PAGE == _PRESENT_FILE_PAGE
                first = int(offset, 16) // mmap.PAGESIZE
                pages[device, inode].append(first + np.flatnonzero(resident))
    distinct = sum(len(np.unique(np.concatenate(each))) for each in pages.values())
    anonymous = sum(_rollup_mib(pid)["Pss_Anon"] for pid in family)
    return anonymous + distinct * mmap.PAGESIZE / MIB + sum(memory_files.values())

"""A model that is quick under emulation, yet uses oneDNN, BLAS and the vector maths library."""

import contextlib
import mmap
import os
import platform

import torch
from torch import nn


class SmallModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(3, 8, 5), nn.BatchNorm2d(8), nn.GELU(), nn.MaxPool2d(4), nn.Flatten()
        )
        self.hidden = nn.Linear(8 * 7 * 7, 64)
        self.head = nn.Linear(64, 10)
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        hidden = torch.sin(self.hidden(self.features(image)))
        # Each replica must see its own writes alone, though all map the same bytes.
        self.calls.add_(1)
        return torch.softmax(self.head(hidden) * self.calls, dim=1)

    def facts(self) -> dict[str, object]:
        return {
            "machine": platform.machine(),
            "page_size": mmap.PAGESIZE,
            "torch": str(torch.__version__),
            "address_of_none": id(None),
            "weights_are_in": mapped_file(self.hidden.weight.data_ptr()),
            "libc": platform.libc_ver()[1],
        }


def mapped_file(address: int) -> str:
    with open("/proc/self/maps") as maps:
        for line in maps:
            span, *fields = line.split()
            start, end = (int(part, 16) for part in span.split("-"))
            if start <= address < end:
                # By its inode, since qemu calls whatever lies at the program break "[heap]".
                return open_file(int(fields[3])) or " ".join(fields[4:])
    return ""


def open_file(inode: int) -> str:
    for entry in os.scandir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            if entry.stat().st_ino == inode and os.readlink(entry.path).startswith("/memfd:"):
                return os.readlink(entry.path)
    return ""

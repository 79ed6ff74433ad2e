from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Settings:
    pyplex_worker: Path
    folder: Path  # for models and outputs; it goes when the run ends
    rounds: int
    seconds: float
    weights_mib: int

from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

Subject = TypeVar("Subject", bound=Hashable)
Sample = TypeVar("Sample")


def interleave(
    subjects: Sequence[Subject], rounds: int, turn: Callable[[Subject], Sample]
) -> dict[Subject, list[Sample]]:
    """Measures each subject once in each round.

    Every other round runs backwards, and the starting point rotates, so that no subject always has
    the same place or the same predecessor.
    """
    samples: dict[Subject, list[Sample]] = {subject: [] for subject in subjects}
    for number in range(rounds):
        first = number // 2 % len(subjects)
        order = [*subjects[first:], *subjects[:first]]
        for subject in reversed(order) if number % 2 else order:
            samples[subject].append(turn(subject))
    return samples

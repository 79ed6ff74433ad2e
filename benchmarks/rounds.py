from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

Player = TypeVar("Player", bound=Hashable)
Sample = TypeVar("Sample")


def interleave(
    players: Sequence[Player], rounds: int, turn: Callable[[Player], Sample]
) -> dict[Player, list[Sample]]:
    """Gives each one turn in each round. Every other round runs backwards, and the start moves
    on, so that none always follows the same other or has the same place."""
    samples: dict[Player, list[Sample]] = {player: [] for player in players}
    for number in range(rounds):
        first = number // 2 % len(players)
        order = [*players[first:], *players[:first]]
        for player in reversed(order) if number % 2 else order:
            samples[player].append(turn(player))
    return samples

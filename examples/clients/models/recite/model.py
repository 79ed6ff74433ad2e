from collections.abc import Iterator


def recite(prompt: str, max_tokens: int = 16) -> Iterator[str]:
    for word in prompt.split()[:max_tokens]:
        yield f"{word} "


def load() -> object:
    return recite

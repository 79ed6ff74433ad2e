class Failure(Exception):
    """Ends the command. The text is a whole message for the user."""


class Refusal(Exception):
    """A module, or one variant of it, stays eager. The text completes "because ..."."""


class Mismatch(Refusal):
    """The values of a compiled result are not eager's."""


def first_line(error: BaseException) -> str:
    """Torch's messages run to pages."""
    line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {line[:150]}{'...' * (len(line) > 150)}"

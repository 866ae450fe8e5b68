"""The errors that users see: a place, a cause and a remedy."""

from collections.abc import Iterable
from difflib import get_close_matches


class HlosimError(Exception):
    """Base of every error that is the input's doing and not a bug of ours."""


class InputError(HlosimError):
    """A program, scenario, topology or option that cannot be used."""


class DeadlockError(HlosimError):
    """The program never finishes. The message says who waits for whom."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """The remedy for an unknown name: the nearest choice, or else a list of them."""
    known = sorted(choices)
    if nearest := get_close_matches(word.lower(), known, n=1):
        return f'did you mean "{nearest[0]}"?'
    if not known:
        return "there are none to choose from"
    return "choose from " + ", ".join(known[:30]) + (", ..." if len(known) > 30 else "")


def excerpt(text: object, length: int = 60) -> str:
    """Users' text, short and on one line, for quoting in a message."""
    line = " ".join(str(text)[: 4 * length].split())
    return '"' + printable(line[:length]) + ('..."' if len(line) > length else '"')


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that it cannot drive a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)

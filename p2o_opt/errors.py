"""Every expected failure. A message names the cause and the next step."""

import difflib
from collections.abc import Collection, Iterable


class Error(Exception):
    """The base of every failure that p2o-opt expects."""


class InputError(Error):
    """A file or an option cannot be used as it is."""


class UsageError(InputError):
    """Options that do not go together, as when one would have no effect."""


class Unsupported(Error):
    """The model is sound, but cannot be converted exactly as asked."""


class NeedsOpset(Unsupported):
    """An operator has no form below `opset`."""

    def __init__(self, what: str, opset: int) -> None:
        super().__init__(f"{what} needs opset {opset}")
        self.what, self.opset = what, opset


class VerificationError(Error):
    """A model does not load, does not run, or departs from its reference."""


def chosen(word: str, choices: Collection[str], what: str) -> str:
    """The choice that the word names, in any letter case."""
    for choice in choices:
        if choice.lower() == word.lower():
            return choice
    raise InputError(f"There is no {what} {word!r}. {nearest(word, choices)}")


def nearest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to a misspelt word, or the first few when none is near."""
    choices = list(choices)
    if close := difflib.get_close_matches(word, choices, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(choices[:12])}{', ...' if len(choices) > 12 else ''}."

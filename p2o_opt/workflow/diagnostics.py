"""What a command has to say besides its result."""

import enum
from collections.abc import Iterable
from dataclasses import dataclass


class Level(enum.Enum):
    INEXACT = "the model's meaning has changed, which --strict refuses"
    WARNING = "the user should act on it"
    REMARK = "worth knowing, but no cause for worry"

    def of(self, *texts: str) -> tuple["Diagnostic", ...]:
        return tuple(Diagnostic(self, text) for text in texts)


@dataclass(frozen=True)
class Diagnostic:
    level: Level
    text: str


Diagnostics = tuple[Diagnostic, ...]


def texts(diagnostics: Iterable[Diagnostic], *levels: Level) -> list[str]:
    """Level by level, and each once."""
    ordered = sorted((each for each in diagnostics if each.level in levels), key=lambda each: levels.index(each.level))
    return list(dict.fromkeys(each.text for each in ordered))

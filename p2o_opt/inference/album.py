"""Many photo files to their answers and drawings, for `run` and for a bundle's run.py."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from . import answers
from .steps import PhotoError
from .threads import spread, thread_count

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from pathlib import Path

    from .model import Model
    from .photos import PhotoFile
    from .results import Answer


class Outcome(NamedTuple):
    photo: PhotoFile
    answer: Answer | None = None
    drawing: bytes = b""  # the contents of its file
    error: Exception | None = None  # in place of an answer


def threads_of_a_model(photos: int, threads: int) -> int:
    """A photo for each thread scales better than the threads within one model do."""
    return 1 if photos >= 2 * thread_count(threads) else threads


def outcomes(
    model: Model,
    photos: Sequence[PhotoFile],
    drawings: Sequence[Path],
    threads: int,
    errors: tuple[type[Exception], ...] = (PhotoError,),
) -> Iterator[Outcome]:
    """In order. A photo that raises one of `errors` costs the others nothing. `drawings` may be empty."""

    if model.takes_text:
        raise ValueError("the model takes --text, and no photo")

    def outcome(index: int) -> Outcome:
        try:
            pixels = model.pixels(photos[index])
            answer = model.answer(pixels)
        except errors as error:
            return Outcome(photos[index], error=error)
        drawing = answers.drawing(model.task, answer, pixels, drawings[index].suffix) if drawings else b""
        return Outcome(photos[index], answer, drawing)

    return spread(outcome, range(len(photos)), threads)

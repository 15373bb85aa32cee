"""One model, from a photo to its answer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from .decoders import decode
from .ocr import find_text, read_line
from .preprocess import prepare

if TYPE_CHECKING:
    from collections.abc import Sequence

    import numpy as np

    from .decoders.common import Answer, Parameters
    from .engines import Engine
    from .preprocess import Input
    from .steps import Step


class Predictor(Protocol):
    """A model, or a pipeline of models. It is given a BGR photo or, if it has a tokenizer, a text."""

    @property
    def task(self) -> str: ...
    def __call__(self, given: Any, /) -> Answer: ...


@dataclass(frozen=True)
class ModelPredictor:
    engine: Engine
    inputs: Sequence[Input]
    steps: Sequence[Step]
    task: str
    parameters: Parameters
    labels: Sequence[str]  # the names of the classes, or a recognizer's dictionary

    def __call__(self, photo: np.ndarray) -> Answer:
        """`photo` is BGR, as OpenCV reads it. A text model may see it in several parts."""
        if self.task == "text_detection":
            return find_text(self, photo)
        return read_line(self, photo) if self.task == "text_recognition" else self.at_once(photo)

    def at_once(self, photo: np.ndarray) -> Answer:
        feed, geometry = prepare(photo, self.steps, self.inputs)
        return decode(self.task, list(self.engine.run(feed).values()), geometry, self.parameters, self.labels)

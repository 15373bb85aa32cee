"""One model, from a photo to its answer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from .decoders import decode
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
        """`photo` is BGR, as OpenCV reads it."""
        feed, geometry = prepare(photo, self.steps, self.inputs)
        return decode(self.task, list(self.engine.run(feed).values()), geometry, self.parameters, self.labels)

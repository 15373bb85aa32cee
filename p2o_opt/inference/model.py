"""What an app calls: a photo in any form, or many, to answers."""

from __future__ import annotations

import math
import os
from dataclasses import fields, is_dataclass, replace
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from .decoders import DECODERS
from .photos import PhotoFile, as_photo, decode_photo, read_photo
from .predictor import ModelPredictor
from .results import Answer
from .threads import spread
from .tokens import TextPredictor

if TYPE_CHECKING:
    from collections.abc import Mapping

    import numpy as np

    from .predictor import Predictor

    Photo = str | os.PathLike[str] | bytes | np.ndarray

_BY_CLASS = ("score_threshold", "layout_unclip_ratio", "layout_merge_bboxes_mode")  # may be a dict or a list


class Model:
    """A model or a pipeline, ready to answer. A call changes nothing in it, so threads may share one."""

    def __init__(self, predictor: Predictor, threads: int = 0) -> None:
        self.predictor, self.task, self._threads = predictor, predictor.task, threads
        self.takes_text = isinstance(predictor, TextPredictor)

    @overload
    def __call__(self, photo: Photo, **parameters: Any) -> Answer: ...
    @overload
    def __call__(self, photo: list[Any] | tuple[Any, ...], **parameters: Any) -> list[Answer]: ...
    @overload
    def __call__(self, *, text: str, **parameters: Any) -> Answer: ...
    @overload
    def __call__(self, *, text: list[str] | tuple[str, ...], **parameters: Any) -> list[Answer]: ...
    def __call__(self, photo: Any = None, *, text: Any = None, **parameters: Any) -> Answer | list[Answer]:
        """A photo is a path, a file's bytes, or a BGR, BGRA or grey array. A model with a tokenizer takes `text`.

        A list of either is spread over threads. `parameters` are the task's, such as `score_threshold`, for this call.
        """
        predictor, given = self._for_call(photo, text, parameters), photo if text is None else text
        if isinstance(given, (list, tuple)):
            return list(spread(lambda each: self.answer(each, predictor), given, self._threads))
        return self.answer(given, predictor)

    def answer(self, given: Any, predictor: Predictor | None = None) -> Answer:
        answer = (predictor or self.predictor)(given if self.takes_text else self.pixels(given))
        return answer if isinstance(answer, Answer) else Answer(answer)

    def pixels(self, photo: Any) -> np.ndarray:
        """A photo in any form, as BGR bytes."""
        if isinstance(photo, (str, os.PathLike)):
            photo = PhotoFile(Path(photo))
        if isinstance(photo, PhotoFile):
            return read_photo(photo)
        return decode_photo(bytes(photo)) if isinstance(photo, (bytes, bytearray, memoryview)) else as_photo(photo)

    def _for_call(self, photo: Any, text: Any, parameters: Mapping[str, Any]) -> Predictor:
        """The predictor with the call's parameters. Raises ValueError if the call is wrong."""
        texts = text if isinstance(text, (list, tuple)) else [text]
        if self.takes_text and not (photo is None and all(isinstance(each, str) for each in texts)):
            raise ValueError("the model takes text, as model(text=...), and no photo")
        if text is not None and not self.takes_text:
            raise ValueError("the model has no tokenizer, so it takes no text")
        if not parameters:
            return self.predictor
        defaults = defaults_of(self.predictor)
        for name, value in parameters.items():
            if name not in defaults:
                raise ValueError(f"there is no parameter {name!r}. This task has: {', '.join(defaults) or 'none'}")
            if not all(_suits(each, defaults[name]) for each in (_leaves(value) if name in _BY_CLASS else [value])):
                raise ValueError(f"the parameter {name} cannot be {value!r}; its default is {defaults[name]!r}")
        return _with_parameters(self.predictor, parameters)


def defaults_of(predictor: Any) -> dict[str, Any]:
    """The parameters of a model's decoder; or a pipeline's own, and those of its models."""
    if isinstance(predictor, (ModelPredictor, TextPredictor)):
        return dict(getattr(DECODERS[predictor.task], "DEFAULTS", {}))
    defaults = {name: value for name, value in _parts(predictor).items() if isinstance(value, float)}
    for stage in filter(is_dataclass, _parts(predictor).values()):
        defaults.update(defaults_of(stage))
    return defaults


def _with_parameters(predictor: Any, parameters: Mapping[str, Any]) -> Any:
    own = {name: value for name, value in parameters.items() if name in defaults_of(predictor)}
    if isinstance(predictor, (ModelPredictor, TextPredictor)):
        return replace(predictor, parameters={**predictor.parameters, **own})
    parts = _parts(predictor).items()
    return replace(predictor, **{k: _with_parameters(v, own) if is_dataclass(v) else own.get(k, v) for k, v in parts})


def _parts(pipeline: Any) -> dict[str, Any]:
    return {field.name: getattr(pipeline, field.name) for field in fields(pipeline) if field.init}


def _leaves(value: Any) -> list[Any]:
    if not isinstance(value, (dict, list, tuple)):
        return [value]
    return [leaf for each in (value.values() if isinstance(value, dict) else value) for leaf in _leaves(each)]


def _suits(value: Any, default: Any) -> bool:
    if isinstance(default, str):
        return isinstance(value, str)
    return isinstance(value, Real) and math.isfinite(value) and (float(value) >= 0 or default == -1 == value)

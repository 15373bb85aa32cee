"""A text to a model's inputs, by a tokenizer.json of Hugging Face's `tokenizers`."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from .decoders import Geometry, decode

if TYPE_CHECKING:
    from collections.abc import Sequence

    from .decoders.common import Answer, Parameters
    from .engines import Engine
    from .preprocess import Input

_USUAL_LENGTH = 512  # tokens: the positions that BERT and ERNIE have
_ROLES = {"mask": "mask", "segments": "type|sent|seg", "positions": "pos"}  # by an input's name; any other takes ids


class Tokenizer:
    """A text is cut to the input's fixed length, or else as the file says. Only a fixed length is padded."""

    def __init__(self, source: str, inputs: Sequence[Input]) -> None:
        try:
            import tokenizers
        except ImportError as error:
            raise ValueError("text needs the tokenizers library: pip install tokenizers") from error
        self._inputs = {each.name: (_role(each.name), each) for each in inputs}
        roles = [role for role, _ in self._inputs.values()]
        if roles.count("ids") != 1 or any(len(each.shape) != 2 for each in inputs):
            raise ValueError(f"the inputs {', '.join(self._inputs)} are not one text's tokens [batch, token]")
        self._length = inputs[roles.index("ids")].shape[1]
        try:
            settings = json.loads(source)
            self._pad = (settings.get("padding") or {}).get("pad_id", 0)
            most = self._length or (settings.get("truncation") or {}).get("max_length", _USUAL_LENGTH)
            cut = {"direction": "Right", "max_length": most, "strategy": "LongestFirst", "stride": 0}
            loaded: Any = tokenizers.Tokenizer.from_str(json.dumps({**settings, "padding": None, "truncation": cut}))
            self._tokenizer = loaded.compile() if hasattr(loaded, "compile") else loaded  # from version 1 on
            added = [token["id"] + 1 for token in settings.get("added_tokens", [])]
            self.size: int = max([len(settings["model"]["vocab"]), *added])
        except Exception as error:  # the library raises the base class
            raise ValueError(f"the tokenizer is no tokenizer.json ({str(error)[:200]})") from error

    def __call__(self, text: str) -> tuple[dict[str, np.ndarray], Geometry]:
        encoding = self._tokenizer.encode(text.encode(errors="replace").decode())
        count = len(encoding.ids)
        length = self._length or max(count, 1)
        rows = {"ids": encoding.ids, "mask": [1] * count, "segments": encoding.type_ids, "positions": range(count)}
        feed = {}
        for name, (role, port) in self._inputs.items():
            feed[name] = np.full((port.shape[0] or 1, length), self._pad if role == "ids" else 0, port.dtype)
            feed[name][:, :count] = rows[role]
        return feed, Geometry((1, max(count, 1)), (1, length))


def _role(name: str) -> str:
    return next((role for role, pattern in _ROLES.items() if re.search(pattern, name.lower())), "ids")


@dataclass(frozen=True)
class TextPredictor:
    """One model, from a text to its answer."""

    engine: Engine
    tokenizer: Tokenizer
    task: str
    parameters: Parameters
    labels: Sequence[str]

    def __call__(self, text: str) -> Answer:
        feed, geometry = self.tokenizer(text)
        return decode(self.task, list(self.engine.run(feed).values()), geometry, self.parameters, self.labels)

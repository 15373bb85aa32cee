"""A class for each pixel, as an array and as run lengths."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ..results import Answer, Runs
from .common import named

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence


class MaskAnswer(Answer):
    """Its keys cost a pass over the mask, so they are made when one is first asked for."""

    def __init__(self, mask: np.ndarray, labels: Sequence[str] = ()) -> None:
        super().__init__(size=list(mask.shape))  # json would write an empty dict without asking for its items
        self.mask, self._labels = mask, labels

    @cached_property
    def _entries(self) -> dict[str, Any]:
        encoded = runs_of(self.mask)
        ids, lengths = np.reshape(encoded["runs"], (-1, 2)).T
        shares = {index: float(lengths[ids == index].sum() / self.mask.size) for index in np.unique(ids)}
        return {**encoded, "classes": [{**named(i, self._labels), "share": share} for i, share in shares.items()]}

    def __getitem__(self, key: str) -> Any:
        return self._entries[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    # dict's own would look in its storage, and not at the three above.
    get, keys, items, values = Mapping.get, Mapping.keys, Mapping.items, Mapping.values  # type: ignore[assignment]
    __contains__, __eq__ = Mapping.__contains__, Mapping.__eq__

    def __ne__(self, other: object) -> bool:
        return not self == other

    def copy(self) -> dict[str, Any]:
        return dict(self._entries)

    def __repr__(self) -> str:
        return repr(self._entries)


def runs_of(mask: np.ndarray) -> Runs:
    flat = mask.reshape(-1)
    starts = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1])
    runs = np.column_stack([flat[starts], np.diff(starts, append=flat.size)])
    return {"size": list(mask.shape), "runs": runs.reshape(-1).tolist()}


def mask_of(answer: Mapping[str, Any]) -> np.ndarray:
    """The classes [height, width] of a segmenter's answer, or of an object's `mask`."""
    if isinstance(answer, MaskAnswer):
        return answer.mask
    runs = np.array(answer["runs"], np.int32)
    return np.repeat(runs[::2], runs[1::2]).reshape(answer["size"])

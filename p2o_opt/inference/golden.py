"""A model's outputs against the golden ones. This needs no OpenCV."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

FLOOR = 1e-3  # an output smaller than this, in root mean square, is judged as if it were this large
_QUANTILES = 64


def relative_error(got: np.ndarray, want: np.ndarray) -> float:
    """The root-mean-square error over the root mean square; for integers, the share that differ."""
    if got.shape != want.shape:
        return float("inf")
    if want.dtype.kind != "f":
        return float(np.sum(got != want) / max(want.size, 1))
    finite = np.isfinite(want)
    if not np.array_equal(got[~finite], want[~finite], equal_nan=True) or not np.isfinite(got[finite]).all():
        return float("inf")
    got, want = got[finite].astype(np.float64), want[finite].astype(np.float64)
    return float(np.linalg.norm(got - want)) / max(float(np.linalg.norm(want)), FLOOR * max(want.size, 1) ** 0.5)


def unordered_error(got: np.ndarray, want: np.ndarray) -> float:
    """The relative error of the sorted values, which a tie that moves or drops a few of them hardly changes."""
    if not (got.size and want.size) or want.dtype.kind not in "biuf":
        return relative_error(got, want)
    count = max(want.size, _QUANTILES)
    places = (np.arange(count) + 0.5) / count
    ours, theirs = (np.sort(each, axis=None)[(places * each.size).astype(int)] for each in (got, want))
    return relative_error(ours.astype(np.float64), theirs.astype(np.float64))


def compare(outputs: Sequence[np.ndarray], golden: Mapping[str, np.ndarray], model: Mapping[str, Any]) -> str:
    """How near the outputs are, in words. `model` is its entry in the manifest. Raises ValueError if one is not."""
    verdicts = []
    for index, port in enumerate(model["outputs"]):
        name, got, want = repr(port["name"]), np.asarray(outputs[index]), golden[f"out:{index}"]
        if (got.dtype, got.ndim) != (want.dtype, want.ndim):
            raise ValueError(f"{name} is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}")
        limit = model["golden"]["tolerances"][index]
        if limit is None:
            limit, error = model["golden"]["unordered_tolerances"][index], unordered_error(got, want)
            name += ", sorted,"
        else:
            error = relative_error(got, want)
        verdicts.append(f"{name} has error {error:.2g} (limit {limit:g})")
        if error > limit:
            raise ValueError(verdicts[-1])
    return "; ".join(verdicts)

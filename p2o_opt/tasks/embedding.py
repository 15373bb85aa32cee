"""Vectors that are compared by their direction: a text encoder's, and any outputs whose meaning is not known."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from p2o_opt.data.samples import Feed
from p2o_opt.graph.query import argument, operands, producer
from p2o_opt.tasks.endings import ends_in, is_float, shape
from p2o_opt.tasks.statistics import SampleLoss
from p2o_opt.tasks.task import Answer, Outputs, Task

_MOST_PARTS = 8


class Embedding(Task[float]):
    """The loss is the squared error as a share of the squared values, in the output where that is worst.

    For vectors of one length, it is twice what their cosine falls short of 1.
    """

    name, metric, layout = "embedding", "similarity", "anything"

    @staticmethod
    def fits(model: ir.Model) -> bool:
        return True

    @staticmethod
    def recognizes(model: ir.Model, labels: Sequence[str]) -> bool:
        """A text encoder takes tokens, and ends in the normalization of their states."""
        takes_tokens = all(len(shape(value)) == 2 and not is_float(value) for value in model.graph.inputs)
        states = model.graph.outputs[0]
        return takes_tokens and ends_in(
            states, "LayerNormalization", "SkipLayerNormalization", "Div", "LpNormalization"
        )

    def summary(self, answer: Answer) -> str:
        return f"length {np.linalg.norm(np.concatenate(answer['values'])):.4g}"

    def tally(self, answer: Answer, truth: Answer) -> float:
        """The cosine, in the output where it is least."""
        if len(answer["values"]) != len(truth["values"]):
            raise ValueError("the models have different numbers of outputs")
        pairs = zip(answer["values"], truth["values"], strict=True)
        return min(_cosine(np.array(got, float), np.array(want, float)) for got, want in pairs)

    def scores(self, tallies: Sequence[float]) -> dict[str, float]:
        return {"cosine": 100 * float(np.mean(tallies))}

    def _loss(self, reference: Outputs, candidate: Outputs, feed: Feed) -> SampleLoss:
        pairs = zip(self._parts(reference, feed), self._parts(candidate, feed), strict=True)
        lost, total = np.array([_energies(want, got) for want, got in pairs]).T
        return SampleLoss(lost, total)

    def _divergence(self, reference: Outputs, candidate: Outputs, feed: Feed) -> float:
        loss = self._loss(reference, candidate, feed)
        return float(np.sum(loss.lost / np.maximum(loss.total, 1e-30)))

    def _overall(self, lost_shares: np.ndarray) -> float:
        return min(float(lost_shares.max()), 1.0)

    def _parts(self, outputs: Outputs, feed: Feed) -> list[np.ndarray]:
        """The tensors that are each judged by their own size."""
        parts = []
        for index, output in enumerate(outputs):
            if self.known and output.ndim == 3:
                output = _pooled(output, feed)
            axis, edges = self.parameters.get("parts", {}).get(str(index), (0, []))
            parts += np.split(output, edges, axis) if edges else [output]
        return parts


def joined_parts(model: ir.Model) -> dict[str, tuple[int, list[int]]]:
    """For each output that joins tensors, such as boxes in pixels and scores: the axis, and where they meet."""
    parts = {}
    for index, output in enumerate(model.graph.outputs):
        if concat := producer(output, "Concat"):
            axis = argument(concat, "axis")
            sizes = [shape(piece)[axis] if shape(piece) else None for piece in operands(concat)]
            if None not in sizes[:-1] and len(sizes) <= _MOST_PARTS:
                parts[str(index)] = axis, np.cumsum(np.array(sizes[:-1], int)).tolist()
    return parts


def _pooled(states: np.ndarray, feed: Feed) -> np.ndarray:
    """A sentence's embedding is the mean over its tokens, without the padding. Other outputs stay as they are."""
    tokens = {name: array for name, array in feed.items() if array.shape == states.shape[:2]}
    if not tokens:
        return states
    mask = next((array != 0 for name, array in tokens.items() if "mask" in name), np.ones(states.shape[:2], bool))
    return np.einsum("btc,bt->bc", states, mask / np.maximum(mask.sum(axis=1, keepdims=True), 1))


def _cosine(got: np.ndarray, want: np.ndarray) -> float:
    if np.array_equal(got, want, equal_nan=True):
        return 1.0
    if got.shape != want.shape or not (np.isfinite(got).all() and np.isfinite(want).all()):
        return 0.0
    return float(got @ want / max(float(np.linalg.norm(got) * np.linalg.norm(want)), 1e-300))


def _energies(want: np.ndarray, got: np.ndarray) -> tuple[float, float]:
    """The squared error and the squared values. Whole numbers are right or wrong."""
    if want.dtype.kind != "f":
        wrong = np.count_nonzero(want != got) if want.shape == got.shape else max(want.size, 1)
        return float(wrong), max(want.size, 1)
    finite = np.isfinite(want)
    energy = float(np.square(want[finite], dtype=np.float64).sum())
    if got.shape != want.shape:
        return max(energy, 1e-30), max(energy, 1e-30)
    return float(np.nan_to_num(np.square(got[finite].astype(np.float64) - want[finite]).sum(), nan=energy)), energy

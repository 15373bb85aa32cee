"""A mark on the results of a detector's NMS, so that a target can replace the nodes that compute them."""

from collections.abc import Sequence
from dataclasses import dataclass

from onnx_ir import Value

CUT_KEY = "p2o_opt.nms"  # in the metadata of a model whose NMS was cut off: its parameters
MARK = "nms"  # in a value's `meta`, which is never saved: the NmsSite, and which of its results the value is


@dataclass(frozen=True, eq=False)
class NmsSite:
    """Paddle's multiclass NMS, with its parameters under Paddle's names."""

    place: str
    boxes: Value
    scores: Value
    score_threshold: float
    nms_top_k: int
    keep_top_k: int
    nms_threshold: float
    normalized: bool
    nms_eta: float
    background_label: int

    def mark(self, results: Sequence[Value]) -> None:
        """The results are the table of detections, their boxes' indices, and the count for each image."""
        for position, value in enumerate(results):
            value.meta[MARK] = (self, position)

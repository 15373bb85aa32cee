"""Objects, each with a class, a score and a box."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import onnx_ir as ir

from p2o_opt.data.samples import Feed
from p2o_opt.graph.model import all_nodes
from p2o_opt.graph.query import operands, producer
from p2o_opt.inference.decoders.common import by_class, overlaps
from p2o_opt.inference.decoders.detection import SCORE_THRESHOLD, detections
from p2o_opt.tasks import coco
from p2o_opt.tasks.endings import is_float, shape
from p2o_opt.tasks.regret import binary_regret
from p2o_opt.tasks.statistics import SampleLoss
from p2o_opt.tasks.task import Answer, Outputs, Task, array_geometry

_FAINT = 0.05  # a lower score changes no answer
_PLAUSIBLE = 0.3  # a lower score is no object; a detector gives hundreds of those
_SAME_OBJECT = 0.5  # intersection over union
_MOST = 100  # objects of an image, as in COCO's mAP
_RANKED = 20  # objects that `divergence` looks at
_SIZE_INPUTS = ("scale_factor", "im_shape", "im_size")


class Detection(Task[coco.Records]):
    name, metric = "detection", "F-score"
    layout = "rows [object, 6], or boxes [batch, box, 4] and scores [batch, class, box]"
    has_classes, groups = True, 20

    @staticmethod
    def fits(model: ir.Model) -> bool:
        return _has_rows(model) or _is_cut(model) or _has_levels(model)

    @staticmethod
    def recognizes(model: ir.Model, labels: Sequence[str]) -> bool:
        """Rows are in Paddle's order if they come with its inputs or its counts, or from our own conversion."""
        if not _has_rows(model):
            return True
        graph = model.graph
        is_paddles = (
            any(value.name in _SIZE_INPUTS for value in graph.inputs)
            or any(len(shape(value)) == 1 and not is_float(value) for value in graph.outputs)
            or model.producer_name == "p2o-opt"
        )
        return is_paddles and any(node.op_type in ("NonMaxSuppression", "TopK") for node in all_nodes(model))

    @staticmethod
    def classes(model: ir.Model) -> int | None:
        """By the scores that a cut model gives, or that its one NMS takes."""
        if _has_rows(model):
            scores = [node.inputs[1] for node in model.graph if node.op_type == "NonMaxSuppression"]
            return _classes_before(scores[0]) if len(scores) == 1 and scores[0] is not None else None
        first, second = (shape(value) for value in model.graph.outputs[:2])
        if not _is_cut(model):
            return first[2]
        return second[1] if first[2] == 4 and first[1] == second[2] else first[1]

    def for_scoring(self) -> Self:
        """mAP ranks all that the model finds, however faint."""
        shown = self.parameters.get("score_threshold", SCORE_THRESHOLD)
        return replace(self, parameters={**self.parameters, "score_threshold": 0.0, "shown_threshold": shown})

    def as_truth(self, answer: Answer) -> Answer:
        objects, classes = answer["objects"], np.array([entry["id"] for entry in answer["objects"]])
        shown = by_class(self.parameters.get("shown_threshold", 0.0), classes, SCORE_THRESHOLD)
        return {"objects": [entry for entry, least in zip(objects, shown, strict=True) if entry["score"] > least]}

    def summary(self, answer: Answer) -> str:
        counts = Counter(entry["label"] for entry in answer["objects"])
        return ", ".join(f"{count} {label}" for label, count in counts.most_common(4)) or "nothing"

    def tally(self, answer: Answer, truth: Answer) -> coco.Records:
        return coco.match(answer["objects"], truth["objects"])

    def scores(self, tallies: Sequence[coco.Records]) -> dict[str, float]:
        precisions = coco.average_precisions(tallies)
        return {"mAP": 100 * float(precisions.mean()), "mAP at IoU 0.5": 100 * float(precisions[0])}

    def _loss(self, reference: Outputs, candidate: Outputs, feed: Feed) -> SampleLoss:
        """Each object is a choice between reporting it and not. The F-score counts errors against both models' objects.

        A faint box without a partner costs nothing: NMS drops such duplicates at the least change.
        """
        lost = total = 0.0
        for want, got in zip(self._images(reference, feed), self._images(candidate, feed), strict=True):
            partners, _ = _partners(want, got)
            paired = partners >= 0
            missed, invented = want[~paired, 1], np.delete(got[:, 1], partners[paired])
            lost += binary_regret(want[paired, 1], got[partners[paired], 1]).sum()
            lost += (2 * missed - 1).clip(0, 1).sum() + np.count_nonzero(invented > 0.5)
            total += np.count_nonzero(np.append(want[:, 1], got[:, 1]) > _PLAUSIBLE)
        return SampleLoss(lost, total)

    def _divergence(self, reference: Outputs, candidate: Outputs, feed: Feed) -> float:
        """A median over the best objects, since NMS now and then picks a neighbouring box."""
        distances = []
        for want, got in zip(self._images(reference, feed), self._images(candidate, feed), strict=True):
            partners, overlap = _partners(want[:_RANKED], got)
            old, new = want[:_RANKED, 1], np.append(got[:, 1], 0)[partners]
            distances.extend(np.square(np.sqrt(old) - np.sqrt(new)) + old * np.square(1 - overlap))
        return float(np.median(distances)) if distances else 0.0

    def _images(self, outputs: Outputs, feed: Feed) -> Iterator[np.ndarray]:
        """The rows of each image of the batch."""
        counts = next((output for output in outputs if output.ndim == 1 and output.dtype.kind == "i"), None)
        table = next((output for output in outputs if output.ndim == 2 and output.dtype.kind == "f"), None)
        if table is None:
            images = [[output[index : index + 1] for output in outputs] for index in range(len(outputs[0]))]
        else:
            images = [[rows] for rows in np.split(table, [] if counts is None else np.cumsum(counts)[:-1])]
        for image in images:
            yield detections(image, array_geometry(feed).input, self.parameters, _FAINT)[:_MOST]


def _partners(reference: np.ndarray, candidate: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row of the reference, the candidate's row for the same object, or -1, and how much the two overlap."""
    table = overlaps(reference[:, 2:], candidate[:, 2:]) * (reference[:, :1] == candidate[:, 0])
    partners, overlap = np.full(len(reference), -1), np.zeros(len(reference))
    for row, choices in enumerate(table):
        if choices.max(initial=0) > _SAME_OBJECT:
            partners[row], overlap[row] = choices.argmax(), choices.max()
            table[:, partners[row]] = 0
    return partners, overlap


def _classes_before(scores: ir.Value) -> int | None:
    """The conversion gives NMS only the classes that have a candidate, and only their best scores."""
    value = scores
    while (node := producer(value, "Reshape", "Unsqueeze", "ScatterND", "Flatten", "Gather")) is not None:
        value = operands(node)[0]
        if node.op_type == "Gather":
            scores = value
            break
    return shape(scores)[1] if len(shape(scores)) == 3 else None


def _has_rows(model: ir.Model) -> bool:
    tables = [shape(value) for value in model.graph.outputs if is_float(value) and len(shape(value)) == 2]
    return bool(tables) and tables[0][1] in (6, 7, 8, None)


def _is_cut(model: ir.Model) -> bool:
    shapes = [shape(value) for value in model.graph.outputs[:2]]
    if [len(each) for each in shapes] != [3, 3]:
        return False
    return any(boxes[2] == 4 and boxes[1] == scores[2] for boxes, scores in (shapes, shapes[::-1]))


def _has_levels(model: ir.Model) -> bool:
    """PicoDet without its post-processing: scores for each level, then 8 bins for each side of each level's boxes."""
    shapes = [shape(value) for value in model.graph.outputs]
    scores, bins = shapes[: len(shapes) // 2], shapes[len(shapes) // 2 :]
    if len(scores) < 2 or len(scores) != len(bins) or any(len(each) != 3 for each in shapes):
        return False
    return all(ours[1] == theirs[1] and theirs[2] == 32 for ours, theirs in zip(scores, bins, strict=True))

"""A person's joints, scored by COCO's object keypoint similarity (OKS)."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from p2o_opt.data.samples import Feed
from p2o_opt.graph.signature import port
from p2o_opt.inference.decoders.keypoints import SURE, peaks
from p2o_opt.inference.preprocess import fixed_size, image_port
from p2o_opt.tasks.endings import ends_in, is_float, shape
from p2o_opt.tasks.statistics import SampleLoss
from p2o_opt.tasks.task import Answer, Outputs, Task

# How far COCO's annotators place each joint apart, as a share of the person's size.
_SIGMAS = np.array([26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89]) / 1000
_AREA_IN_BOX = 0.53  # what a person covers of their box, on average
_AREA_IN_CROP = 0.22  # and of a crop, which has a margin and a fixed aspect ratio
_SHARPNESS = 8  # with heat to this power, PP-TinyPose expects the OKS that it gets on COCO's labels


class Keypoints(Task[list[float]]):
    """A tally is the OKS of each labelled person."""

    name, metric, layout = "keypoints", "OKS", "heat maps [batch, joint, height, width]"

    @staticmethod
    def fits(model: ir.Model) -> bool:
        return is_float(model.graph.outputs[0]) and len(shape(model.graph.outputs[0])) == 4

    @staticmethod
    def recognizes(model: ir.Model, labels: Sequence[str]) -> bool:
        """COCO's joints, at a quarter of an upright input's size."""
        image, heatmaps = image_port([port(value) for value in model.graph.inputs]), model.graph.outputs[0]
        height, width = fixed_size(image) if image else (0, 0)
        is_quarter = shape(heatmaps)[1:] == [len(_SIGMAS), height // 4, width // 4]
        return height > width and is_quarter and not ends_in(heatmaps, "Softmax")

    def as_truth(self, answer: Answer) -> Answer:
        people = []
        for person in _people(answer):
            points = np.array(person["keypoints"])
            sides = (
                np.subtract(person["box"][2:], person["box"][:2]) if "box" in person else np.ptp(points[:, :2], axis=0)
            )
            points[:, 2] = points[:, 2] > SURE
            people.append({"keypoints": points, "area": _AREA_IN_BOX * sides.prod()})
        return {"objects": people}

    def summary(self, answer: Answer) -> str:
        return "1 person" if len(_people(answer)) == 1 else f"{len(_people(answer))} people"

    def tally(self, answer: Answer, truth: Answer) -> list[float]:
        """The closest pairs come first. A labelled person who gets no partner scores 0."""
        labelled = [person for person in _people(truth) if np.array(person["keypoints"])[:, 2].any()]
        table = np.zeros((len(labelled), len(_people(answer)) + 1))
        for row, person in enumerate(labelled):
            table[row, 1:] = [_oks(np.array(found["keypoints"]), person) for found in _people(answer)]
        scores = []
        for _ in labelled:
            row, column = divmod(int(table.argmax()), table.shape[1])
            scores.append(float(table[row, column]))
            table[row] = table[:, column] = 0
        return scores

    def scores(self, tallies: Sequence[list[float]]) -> dict[str, float]:
        people = np.array([score for tally in tallies for score in tally] or [1.0])
        return {"OKS": 100 * float(people.mean()), "recall at OKS 0.5": 100 * float(np.mean(people >= 0.5))}

    def _loss(self, reference: Outputs, candidate: Outputs, feed: Feed) -> SampleLoss:
        """The reference's heat says where a joint may truly be. Joints weigh as much as it is sure of them."""
        lost = total = 0.0
        for want, got in zip(reference[0].astype(np.float32), candidate[0].astype(np.float32), strict=True):
            sureness = want.max(axis=(1, 2)).clip(0, 1)
            fall = _expected_oks(want, peaks(want)) - _expected_oks(want, peaks(got))
            lost += max(float(sureness @ fall), 0)
            total += float(sureness.sum()) if sureness.max() > SURE else 0
        return SampleLoss(min(lost, total), total)

    def _divergence(self, reference: Outputs, candidate: Outputs, feed: Feed) -> float:
        return float(np.square(reference[0] - candidate[0], dtype=np.float64).sum() / reference[0].shape[1])


class Pose(Keypoints):
    """Of a detector and a keypoint model together."""

    name = "pose"


def _people(answer: Answer) -> list[Answer]:
    return [entry for entry in answer.get("objects", [answer]) if "keypoints" in entry]


def _similarity(squared_distances: np.ndarray, area: float) -> np.ndarray:
    """The last axis is the joints'. Joints other than COCO's get the mean of its sigmas."""
    sigmas = _SIGMAS if squared_distances.shape[-1] == len(_SIGMAS) else _SIGMAS.mean()
    return np.exp(-squared_distances / (8 * max(area, 1e-9) * sigmas**2))


def _oks(found: np.ndarray, person: Answer) -> float:
    true = np.array(person["keypoints"])
    if true.shape != found.shape:
        raise ValueError(f"its label has {len(true)} keypoints, and the answer {len(found)}")
    return float(_similarity(np.square(found - true)[:, :2].sum(axis=1), person["area"])[true[:, 2] > 0].mean())


def _expected_oks(heatmaps: np.ndarray, points: np.ndarray) -> np.ndarray:
    """For each joint. The heat is sharpened, since training blurs each true place far more than it is in doubt."""
    heat = np.moveaxis(heatmaps, 0, -1)
    odds = heat.clip(0).astype(np.float64) ** _SHARPNESS
    y, x = np.indices(heat.shape[:2])[..., None]
    similarity = _similarity(np.square(x - points[:, 0]) + np.square(y - points[:, 1]), _AREA_IN_CROP * x.size)
    return (odds * similarity).sum(axis=(0, 1)) / np.maximum(odds.sum(axis=(0, 1)), 1e-300)

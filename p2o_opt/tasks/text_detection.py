"""Where the text is, as a DB detector's map of probabilities says."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir
import shapely

from p2o_opt.data.samples import Feed
from p2o_opt.inference.decoders.text_detection import DEFAULTS
from p2o_opt.tasks.endings import ends_in, is_float, shape
from p2o_opt.tasks.statistics import SampleLoss
from p2o_opt.tasks.task import Answer, Outputs, Task

_SURE = 0.01  # smaller probabilities are alike, or a page's empty background would outweigh its text


class Matches(NamedTuple):
    matched: int
    answered: int
    labelled: int


class TextDetection(Task[Matches]):
    name, metric, layout = "text_detection", "pixel F-score", "probabilities [batch, 1, height, width]"
    power = 2  # each pixel that crosses the threshold counts, and their number grows as the error itself

    @staticmethod
    def fits(model: ir.Model) -> bool:
        heatmap = model.graph.outputs[0]
        return is_float(heatmap) and len(shape(heatmap)) == 4 and shape(heatmap)[1] in (1, None)

    @staticmethod
    def recognizes(model: ir.Model, labels: Sequence[str]) -> bool:
        """DB's head ends in a transposed convolution and a sigmoid. The large models average it with a second head."""
        heatmap = model.graph.outputs[0]
        return ends_in(heatmap, "Sigmoid") and ends_in(heatmap, "ConvTranspose", "DepthToSpace")

    def summary(self, answer: Answer) -> str:
        return f"{sum(not box.get('ignored') for box in answer['boxes'])} boxes"

    def tally(self, answer: Answer, truth: Answer) -> Matches:
        """ICDAR 2015's rules: boxes pair up over an IoU of a half, and one that lies in illegible text is left out."""
        got = _polygons(answer["boxes"])
        want = _polygons([box for box in truth["boxes"] if not box.get("ignored")])
        ignored = _polygons([box for box in truth["boxes"] if box.get("ignored")])
        got = got[~(_shared_areas(ignored, got) > shapely.area(got) / 2).any(axis=0)]
        shared = _shared_areas(want, got)
        is_close = shared > (shapely.area(want)[:, None] + shapely.area(got) - shared) / 2
        is_free = np.ones(len(got), bool)
        for row in is_close:
            is_free[np.flatnonzero(row & is_free)[:1]] = False
        return Matches(int(np.count_nonzero(~is_free)), len(got), len(want))

    def scores(self, tallies: Sequence[Matches]) -> dict[str, float]:
        matched, answered, labelled = map(sum, zip(*tallies, strict=True))
        return {
            "H-mean": 200 * matched / (answered + labelled) if answered + labelled else 100,
            "precision": 100 * matched / answered if answered else 100,
            "recall": 100 * matched / labelled if labelled else 100,
        }

    def _loss(self, reference: Outputs, candidate: Outputs, feed: Feed) -> SampleLoss:
        """By pixels, since a few photos hold too few boxes.

        DB is trained to look sure, more in some models than in others. So the regret of a pixel that crosses the
        threshold is taken halfway between what the map says and a half, its mean if the map said nothing.
        """
        threshold = self.parameters.get("thresh", DEFAULTS["thresh"])
        old, new = reference[0] > threshold, candidate[0] > threshold
        regrets = np.abs(2 * reference[0][old != new].astype(np.float64) - 1)
        return SampleLoss(float(np.sum(regrets + 0.5) / 2), float(old.sum() + new.sum()))

    def _divergence(self, reference: Outputs, candidate: Outputs, feed: Feed) -> float:
        maps = (each[0].astype(np.float32).clip(_SURE, 1 - _SURE) for each in (reference, candidate))
        want, got = (np.arcsin(np.sqrt(each)) for each in maps)
        return float(np.square(want - got).mean())


def _polygons(boxes: Sequence[Answer]) -> np.ndarray:
    """One whose sides cross is left out, as PaddleOCR does."""
    polygons = np.array([shapely.Polygon(box["points"]) for box in boxes], object)
    return polygons[shapely.is_valid(polygons)]


def _shared_areas(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    areas = np.zeros((len(first), len(second)))
    rows, columns = shapely.STRtree(second).query(first)
    areas[rows, columns] = shapely.area(shapely.intersection(first[rows], second[columns]))
    return areas

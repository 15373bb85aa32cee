"""Where the text is, as a DB detector's map of probabilities says."""

from collections.abc import Sequence

import cv2
import numpy as np
import onnx_ir as ir

from p2o_opt.data.samples import Feed
from p2o_opt.inference.decoders.text_detection import DEFAULTS
from p2o_opt.tasks.endings import ends_in, is_float, shape
from p2o_opt.tasks.statistics import SampleLoss
from p2o_opt.tasks.task import Outputs, Task

_DOUBT = 2.0  # pixels


class TextDetection(Task):
    name, metric, layout = "text_detection", "H-mean", "probabilities [batch, 1, height, width]"

    @staticmethod
    def fits(model: ir.Model) -> bool:
        heatmap = model.graph.outputs[0]
        return is_float(heatmap) and len(shape(heatmap)) == 4 and shape(heatmap)[1] in (1, None)

    @staticmethod
    def recognizes(model: ir.Model, labels: Sequence[str]) -> bool:
        """DB's head ends in a transposed convolution and a sigmoid. The large models average it with a second head."""
        heatmap = model.graph.outputs[0]
        return ends_in(heatmap, "Sigmoid") and ends_in(heatmap, "ConvTranspose", "DepthToSpace")

    def _loss(self, reference: Outputs, candidate: Outputs, feed: Feed) -> SampleLoss:
        threshold = self.parameters.get("thresh", DEFAULTS["thresh"])
        lost = total = 0.0
        for want, got in zip(reference[0][:, 0], candidate[0][:, 0], strict=True):
            old, new = want > threshold, got > threshold
            truth = cv2.GaussianBlur(want.astype(np.float32), (0, 0), _DOUBT)
            lost += float(np.abs(2 * truth[old != new] - 1).sum())
            total += np.count_nonzero(old) + np.count_nonzero(new)
        return SampleLoss(lost, total)

    def _divergence(self, reference: Outputs, candidate: Outputs, feed: Feed) -> float:
        want, got = (np.arcsin(np.sqrt(each[0].astype(np.float32).clip(0, 1))) for each in (reference, candidate))
        return float(np.square(want - got).mean())

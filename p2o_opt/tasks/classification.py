"""One class for a sample, or any number of them."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from p2o_opt.data.samples import Feed
from p2o_opt.inference.decoders.classification import class_probabilities
from p2o_opt.tasks.endings import ends_in, is_float, shape
from p2o_opt.tasks.regret import divergence, regret
from p2o_opt.tasks.statistics import SampleLoss
from p2o_opt.tasks.task import Answer, Outputs, Task

_IMAGENET_CLASSES = (1000, 1001)


class Classification(Task[bool]):
    name, metric, layout = "classification", "accuracy", "scores [batch, class]"
    has_classes = True

    @staticmethod
    def fits(model: ir.Model) -> bool:
        scores = model.graph.outputs[0]
        return is_float(scores) and len(shape(scores)) >= 2 and all(size == 1 for size in shape(scores)[2:])

    @staticmethod
    def recognizes(model: ir.Model, labels: Sequence[str]) -> bool:
        """Bare logits look like an embedding, unless their name or their number gives them away."""
        scores = model.graph.outputs[0]
        if ends_in(scores, "Softmax", "LogSoftmax"):
            return True
        return scores.name == "logits" or shape(scores)[1] in (len(labels), *_IMAGENET_CLASSES)

    @staticmethod
    def classes(model: ir.Model) -> int | None:
        scores = shape(model.graph.outputs[0])[1]
        return 2 if scores == 1 else scores

    def summary(self, answer: Answer) -> str:
        return ", ".join(entry["label"] for entry in self._chosen(answer)) or "no class"

    def tally(self, answer: Answer, truth: Answer) -> bool:
        return {entry["id"] for entry in self._chosen(answer)} == {entry["id"] for entry in self._chosen(truth)}

    def _chosen(self, answer: Answer) -> list[Answer]:
        return answer["classes"] if self.parameters.get("multi_label") else answer["classes"][:1]

    def scores(self, tallies: Sequence[bool]) -> dict[str, float]:
        return {"accuracy": 100 * sum(tallies) / len(tallies)}

    def _loss(self, reference: Outputs, candidate: Outputs, feed: Feed) -> SampleLoss:
        want, got = self._choices(reference[0], candidate[0])
        return SampleLoss(sum(map(regret, want, got)), len(want))

    def _divergence(self, reference: Outputs, candidate: Outputs, feed: Feed) -> float:
        return divergence(*self._choices(reference[0], candidate[0])).mean()

    def _choices(self, reference: np.ndarray, candidate: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each model's probabilities [choice, alternative]. Unless they add up to 1, each class is a yes or no."""
        want, got = (class_probabilities(scores, self.parameters).clip(0, 1) for scores in (reference, candidate))
        if want.shape[1] > 1 and np.allclose(want.sum(axis=1), 1, atol=0.02):
            return want, got
        return np.stack([want, 1 - want], axis=-1).reshape(-1, 2), np.stack([got, 1 - got], axis=-1).reshape(-1, 2)

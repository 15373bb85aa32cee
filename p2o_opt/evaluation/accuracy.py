"""The accuracy gate. No model in a lower precision is written unless it has passed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Generic, Protocol, TypeVar

import numpy as np

from p2o_opt.data.samples import Sample
from p2o_opt.tasks import Loss

S = TypeVar("S", contravariant=True)  # what is measured: a model, or a pipeline
PERTURBED_LIMIT = 1.5  # times the limit; float is less sure of such samples too
_MOST_FAILED_CHECKS = 3  # each is a choice that is made on the held-out samples


class Measures(Protocol[S]):
    name: str

    def loss(self, subject: S, samples: Sequence[Sample]) -> Loss: ...


@dataclass(frozen=True)
class Verdict:
    estimate: Loss = Loss(0.0, 0.0)  # noqa: RUF009 (it is frozen)
    check: Loss | None = None  # only what has passed the estimate is checked
    excess: float = 0.0  # the loss that decides, as a share of its limit
    perturbed: Loss | None = None  # and only what has passed the check meets these

    @property
    def passes(self) -> bool:
        return self.excess <= 1

    @property
    def loss(self) -> Loss:
        return self.check or self.estimate


@dataclass
class AccuracyGate(Generic[S]):
    """There is one for each model or pipeline. It must be passed on each set of samples."""

    measure: Measures[S]
    limit: float
    calibration: Sequence[Sample]  # for the estimate, which steers the choice
    held_out: Sequence[Sample]  # for the check; nothing is fitted to these
    perturbed: Sequence[Sample] = ()  # in other ways than those that were fitted to
    failed_checks: int = 0

    @property
    def is_spent(self) -> bool:
        return self.failed_checks >= _MOST_FAILED_CHECKS

    def verdict(self, subject: S) -> Verdict:
        """The sets are taken in turn, until one fails."""
        estimate = self.measure.loss(subject, self.calibration or self.held_out)
        verdict = Verdict(estimate, None, self._share(estimate.points))
        if verdict.passes or not self.calibration:
            check = self.measure.loss(subject, self.held_out) if self.calibration and self.held_out else estimate
            self.failed_checks += not self._checked(estimate, check).passes
            verdict = self._checked(estimate, check)  # so a failure's excess has the doubt that the next must overcome
        if verdict.passes and self.perturbed:
            perturbed = self.measure.loss(subject, self.perturbed)
            excess = np.maximum(verdict.excess, self._share(perturbed.points / PERTURBED_LIMIT))
            verdict = replace(verdict, excess=float(excess), perturbed=perturbed)
        return verdict

    def _checked(self, estimate: Loss, check: Loss) -> Verdict:
        """After a failed check, a later candidate could pass by luck, so it must pass by a standard error."""
        doubt = min(check.margin / 2, check.points) if self.failed_checks else 0
        return Verdict(estimate, check, self._share(estimate.points, check.points + doubt))

    def _share(self, *points: float) -> float:
        """Of the largest. NaN stays NaN, and fails."""
        return float(np.max(points)) / max(self.limit, 1e-12)

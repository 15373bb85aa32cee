"""A loaded model: what every command starts from."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from p2o_opt.data.config import Config
from p2o_opt.data.dataset import Dataset
from p2o_opt.data.generate import verification_feeds
from p2o_opt.data.samples import spread
from p2o_opt.errors import InputError, Unsupported, VerificationError
from p2o_opt.evaluation.judge import Metric
from p2o_opt.evaluation.reference import Reference
from p2o_opt.exporter.locate import ModelFiles
from p2o_opt.graph.model import census
from p2o_opt.graph.plugins import before_plugins, unverified
from p2o_opt.graph.signature import Port, port
from p2o_opt.quant.qat import with_float_weights
from p2o_opt.runtime.session import Session
from p2o_opt.tasks import Task

_COMPARED = 4  # of the user's samples
_LOOKED_AT = 32  # samples, for one with an answer
_LOOP_SECONDS = 10


@dataclass(frozen=True)
class Baseline:
    """The model as plain ONNX, operator for operator, with what came with it. No step changes it."""

    source: str  # as the user named it
    files: ModelFiles
    format: str  # "pir", "legacy" or "onnx"
    model: ir.Model
    config: Config
    task: Task
    inexact: list[str] = field(default_factory=list)  # lowerings that change the meaning
    thresholds: Mapping[str, float] = field(default_factory=dict)  # the largest magnitudes that QAT saw, by tensor
    has_weights: bool = True  # if not, made-up ones stand in, and nothing is run
    notes: list[str] = field(default_factory=list)  # warnings
    remarks: list[str] = field(default_factory=list)
    dataset: Dataset = field(default_factory=Dataset)
    metric: Metric | None = None  # the caller's own measure of error

    @property
    def inputs(self) -> list[Port]:
        return [port(value) for value in self.model.graph.inputs]

    @property
    def image_size(self) -> tuple[int, int] | None:
        """The height and width that the model's preprocessing resizes to."""
        return self.config.preprocessing.size if self.config.preprocessing else None

    @functools.cached_property
    def reference(self) -> Reference:
        """The model's answers on a few of the user's samples, or else on made-up inputs."""
        samples = self.dataset.data or self.dataset.calib
        reference = Reference(comparable(self.model), real=bool(samples))
        reference.notes += unverified(self.model)
        if not self.has_weights:
            return reference
        try:
            session = Session(reference.model)
        except VerificationError as error:
            raise Unsupported(
                f"The baseline model is not usable: {error}. Cut it before that node with --outputs."
            ) from error
        for sample in spread(samples, _COMPARED):
            try:
                reference.learn(session, sample())
            except VerificationError as error:
                raise InputError(
                    f"The model does not take the sample {sample}: {error}. "
                    "Check its size; for photos, give --preset or --resize."
                ) from error
        if not samples:
            timeout = _LOOP_SECONDS if "Loop" in census(self.model) else None
            try:
                verification_feeds(self.model, lambda feed: reference.learn(session, feed, timeout), self.image_size)
            except VerificationError as error:
                reference.notes.append(
                    f"NOT VERIFIED: the model loads, but takes no made-up input ({error}). Give --data."
                )
        return reference

    @functools.cached_property
    def task_is_measurable(self) -> bool:
        """Whether the samples hold something to lose. A detector that finds nothing in them loses nothing either."""
        if not self.dataset.has_samples:
            return False
        session = Session(self.reference.model)
        for sample in spread(self.dataset.calibration or self.dataset.data, _LOOKED_AT):
            outputs = list(session.run(feed := sample()).values())
            if np.any(self.task.loss(outputs, outputs, feed).total):
                return True
        return False


def comparable(model: ir.Model) -> ir.Model:
    """One flipped rounding spreads through a quantized model, so rewrites are compared with the rounding left out."""
    return before_plugins(with_float_weights(model, keep_rounding=False))

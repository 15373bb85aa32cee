"""A loaded model: what every command starts from."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import onnx_ir as ir

from p2o_opt.data import metadata, perturb
from p2o_opt.data.config import Config
from p2o_opt.data.dataset import Dataset
from p2o_opt.data.samples import Sample, subsample
from p2o_opt.data.synthetic import verification_feeds
from p2o_opt.errors import InputError, Unsupported, VerificationError
from p2o_opt.evaluation.reference import Reference
from p2o_opt.exporter.locate import ModelFiles
from p2o_opt.graph.model import census
from p2o_opt.graph.plugins import before_plugins, unverified
from p2o_opt.graph.signature import Port, port
from p2o_opt.inference.engines import Engine
from p2o_opt.inference.providers import FULL_WEIGHTS
from p2o_opt.quant.qat import with_float_weights
from p2o_opt.runtime.native import NativeModel
from p2o_opt.runtime.session import Session
from p2o_opt.tasks import Task
from p2o_opt.workflow.diagnostics import Diagnostics, Level

_COMPARED = 4  # of the user's samples
_LOOP_SECONDS = 10
_PERTURBED = 16, 128  # there is one for each calibration sample, within these bounds


@dataclass(frozen=True)
class Baseline:
    """The model as plain ONNX, operator for operator, with what came with it. No step changes it."""

    source: str  # as the user named it
    files: ModelFiles
    format: str  # "pir", "legacy", "onnx", or the engine of a native file
    model: ir.Model
    config: Config
    task: Task
    diagnostics: Diagnostics = ()
    thresholds: Mapping[str, float] = field(default_factory=dict)  # the largest magnitudes that QAT saw, by tensor
    has_weights: bool = True  # if not, synthetic ones stand in, and nothing is run
    dataset: Dataset = field(default_factory=Dataset)
    native: NativeModel | None = None  # a file of another engine; `model` then has only its ports and its metadata

    @property
    def inputs(self) -> list[Port]:
        return [port(value) for value in self.model.graph.inputs]

    def engine(self, threads: int = 0) -> Engine:
        """What runs the model as the user gave it."""
        if self.native:
            return self.native.open(threads)
        entries = self.model.metadata_props
        is_ours = entries.get("p2o_opt.version") == metadata.VERSION  # so it says if x86's fast kernels would saturate
        has_integers = any("Quantize" in op or "Integer" in op or "QLinear" in op for op in census(self.model))
        may_saturate = FULL_WEIGHTS in entries if is_ours else has_integers
        return Session(self.model, threads=threads, timed=not may_saturate)

    @property
    def image_size(self) -> tuple[int, int] | None:
        """The height and width that the model's preprocessing resizes to."""
        return self.config.preprocessing.size if self.config.preprocessing else None

    @functools.cached_property
    def picture(self) -> perturb.Picture | None:
        return perturb.find_picture(self.inputs, self.config.preprocessing, self.dataset.calib or self.dataset.data)

    @functools.cached_property
    def fitted_to(self) -> Sequence[Sample]:
        """The calibration samples and, if they are pictures, perturbed ones that cover what they lack."""
        samples = self.dataset.calibration
        if not (samples and self.picture):
            return samples
        return [*samples, *perturb.for_calibration(samples, self.picture, int(np.clip(len(samples), *_PERTURBED)))]

    @functools.cached_property
    def reference(self) -> Reference:
        """The model's answers on a few of the user's samples, or else on synthetic inputs."""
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
        for sample in subsample(samples, _COMPARED):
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
                    f"NOT VERIFIED: the model loads, but takes no synthetic input ({error}). Give --data."
                )
        return reference

    def or_synthetic(self, samples: Sequence[Sample]) -> Sequence[Sample]:
        return samples or self._verified_on

    @functools.cached_property
    def _verified_on(self) -> list[Sample]:
        reference = self.reference
        feeds = reference.feeds if reference.real else reference.feeds[:2]  # the later synthetic ones are edge cases
        return [Sample("that verification used", feed.copy) for feed in feeds]

    def with_warnings(self, *warnings: str) -> "Baseline":
        return replace(self, diagnostics=self.diagnostics + Level.WARNING.of(*warnings))


def comparable(model: ir.Model) -> ir.Model:
    """One flipped rounding spreads through a quantized model, so rewrites are compared with the rounding left out."""
    return before_plugins(with_float_weights(model, keep_rounding=False))

"""A built model, in memory."""

from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from p2o_opt.profiles.schema import Profile
from p2o_opt.quant.search import Choice
from p2o_opt.report import Tuning, Verification
from p2o_opt.stages.baseline import Baseline


@dataclass(frozen=True)
class Quantized:
    """What a candidate below float32 was made from."""

    method: str  # "static", "trained", "dynamic", "weights" or "fp16"
    optimized: ir.Model  # the float model that the passes left
    reference: ir.Model  # the same as the quantizer prepared it, with the tensor names of the result
    layers: Sequence[str]  # those in the lower precision
    sent_back: Sequence[str] = ()  # those that the search gave back to float
    choices: Sequence[Choice] = ()  # the models that the search built, starting with all layers in integers


@dataclass(frozen=True)
class Candidate:
    baseline: Baseline
    profile: Profile  # with its precision settled
    model: ir.Model
    passes: dict[str, int]  # rewrites made, or for a library, nodes removed
    rewrites: dict[str, int]  # those that the target needs
    verification: Verification  # of the float32 graph
    inexact: list[str]  # what changes the model's meaning
    notes: list[str]  # warnings
    quantized: Quantized | None = None
    tuning: Tuning | None = None
    remarks: Sequence[str] = ()

"""A built model, in memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from p2o_opt.evaluation.measures import Subject
from p2o_opt.inference.engines import Engine
from p2o_opt.quant.int8.schemes import SCHEMES
from p2o_opt.workflow.diagnostics import Diagnostics
from p2o_opt.workflow.recipe import Recipe
from p2o_opt.workflow.report import Verification


@dataclass(frozen=True)
class QuantResult:
    """What a candidate below float32 was made from."""

    method: str  # "static", "trained", "dynamic", "weights" or "fp16"
    optimized: ir.Model  # the float model that the passes left
    reference: ir.Model  # the same as the quantizer prepared it, with the tensor names of the result
    layers: Sequence[str]  # those in the lower precision
    fallback: Sequence[str] = ()  # those that went back to float to lessen the loss
    in_half: Sequence[str] = ()  # those of an int8 model that are in float16


@dataclass(frozen=True)
class Candidate:
    recipe: Recipe
    model: ir.Model
    passes: dict[str, int]  # rewrites made, or for a library, nodes removed
    rewrites: dict[str, int]  # those that the target needs
    verification: Verification  # of the float32 graph
    diagnostics: Diagnostics
    quantized: QuantResult | None = None
    is_mended: bool = False  # equalized more thoroughly than the profile asks
    # Given by what factor its loss must fall: the next one to try, with more layers in float or mended.
    safer: Callable[[float], "Candidate | None"] = lambda excess: None
    # Given the same factor once it has passed: a faster one that may pass too.
    bolder: Callable[[float], "Candidate | None"] = lambda excess: None

    @property
    def name(self) -> str:
        count = len(self.quantized.fallback) if self.quantized else 0
        in_float = f", {count} layer{'s' * (count > 1)} back in float" if count else ""
        return self.recipe.precision + ", equalized further" * self.is_mended + in_float

    def running_in(self, engine: Engine) -> Subject:
        assert self.quantized
        exact = not SCHEMES[self.recipe.quantize.coverage].for_cpu_kernels
        return Subject(engine, self.model, self.quantized.reference, exact)

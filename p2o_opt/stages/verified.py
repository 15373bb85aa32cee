"""Optimization held to the baseline's results: nothing leaves here that was not run and compared."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnx_ir as ir

from p2o_opt.data.generate import runnable
from p2o_opt.data.samples import Sample, spread
from p2o_opt.errors import InputError, Unsupported, VerificationError
from p2o_opt.evaluation.compare import Reference
from p2o_opt.graph.load import at_opset
from p2o_opt.graph.model import census, opset_of
from p2o_opt.graph.signature import port
from p2o_opt.optimize.schedule import active, optimize, switched
from p2o_opt.profiles.schema import Profile
from p2o_opt.quant.trained import rounds_activations, without_rounding
from p2o_opt.report import Verification
from p2o_opt.runtime.session import Session
from p2o_opt.targets.legalize import legalize

_COMPARED = 4  # of the given samples
_INFERRED_BELOW = 100_000_000  # bytes; the checker's inference copies the model, and onnxruntime repeats it anyway
_LOOP_SECONDS = 10
_APPROXIMATE = 0.05  # the tolerance once the legalizer has reported an approximation


@dataclass
class Optimized:
    model: ir.Model
    passes: dict[str, int]
    verification: Verification
    approximations: list[str]
    notes: list[str]


class Verifier:
    def __init__(self, baseline: ir.Model, samples: Sequence[Sample], size_hint: tuple[int, int] | None) -> None:
        self.baseline, self.data = baseline, "given" if samples else "generated"
        baseline = _exact(baseline)
        self.notes: list[str] = []
        try:
            session = Session(baseline)
        except VerificationError as error:
            raise Unsupported(
                f"The baseline model is not usable: {error}. Try another --opset, or --outputs."
            ) from error
        self.reference = Reference(baseline)
        for sample in spread(samples, _COMPARED):
            try:
                self.reference.learn(session, sample())
            except VerificationError as error:
                raise InputError(f"The model does not take the sample {sample}: {error}. Check its size.") from error
        if not samples:
            self._make_up_inputs(session, size_hint)
        self.feeds = self.reference.feeds

    def _make_up_inputs(self, session: Session, size_hint: tuple[int, int] | None) -> None:
        timeout = _LOOP_SECONDS if "Loop" in census(self.baseline) else None
        ports = [port(value) for value in self.baseline.graph.inputs]
        try:
            runnable(ports, lambda feed: self.reference.learn(session, feed, timeout), size_hint)
        except VerificationError as error:
            self.data = "none"
            self.notes.append(f"NOT VERIFIED: the model loads, but takes no made-up input ({error}). Give --data.")

    def optimized(self, profile: Profile, late: bool) -> Optimized:
        """Optimize and legalize. If the result departs, the error names the pass at fault."""
        try:
            return self._attempt(profile, late)
        except VerificationError as error:
            for name in active(profile):
                try:
                    self._attempt(switched(profile, disable=[name]), late)
                except (VerificationError, Unsupported):
                    continue
                cure = f"The pass {name} causes this: export with --disable {name}."
                break
            else:
                cure = "No single pass causes this: export with --profile none."
            raise VerificationError(f"The optimized model fails verification: {error}. {cure}") from error

    def _attempt(self, profile: Profile, late: bool) -> Optimized:
        model, passes = optimize(at_opset(self.baseline, profile.opset or opset_of(self.baseline)), profile, late)
        rewrites, approximations = legalize(model, profile)
        if approximations:
            self.reference.tolerance = _APPROXIMATE
        exact = _exact(model)
        agreement = self.reference.check(exact, Session(exact))
        largest = agreement.max_difference if self.feeds else None
        verification = Verification("the baseline conversion", self.data, agreement.samples, largest)
        return Optimized(model, {**passes, **rewrites}, verification, approximations, self.notes + agreement.notes)

    def check_file(self, path: Path) -> None:
        """The file as written must be valid ONNX, load and run."""
        try:
            onnx.checker.check_model(path, full_check=path.stat().st_size < _INFERRED_BELOW)
            session = Session(path)
            for feed in self.feeds[:1]:
                session.run(feed)
        except (VerificationError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            reason = " ".join(str(error).split())[:400]
            raise VerificationError(f"The exported file fails verification: {reason}. Try --profile none.") from error


def _exact(model: ir.Model) -> ir.Model:
    """One flipped rounding spreads through a quantized model, so rewrites are compared with the rounding left out."""
    return without_rounding(model) if rounds_activations(model) else model

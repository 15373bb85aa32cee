"""The stages of an export, in order."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir
from msgspec.structs import replace

from p2o_opt import __version__
from p2o_opt.data.config import Config, overridden
from p2o_opt.data.samples import find_samples
from p2o_opt.deploy import metadata
from p2o_opt.errors import InputError, Unsupported
from p2o_opt.exporter.convert import DEFAULT_OPSET
from p2o_opt.exporter.locate import locate, model_name
from p2o_opt.files import StrPath, check_output, os_errors, read_text, staged
from p2o_opt.graph.model import census, opset_of, save, serialized_bytes
from p2o_opt.graph.signature import Shapes, port
from p2o_opt.optimize.schedule import active, switched, tune
from p2o_opt.profiles import load_profile
from p2o_opt.profiles.schema import MAX_OPSET, MIN_OPSET
from p2o_opt.quant.precision import Request, lower_precision, resolve
from p2o_opt.quant.trained import REGRIDDING, is_quantized, taken_apart, without_rounding
from p2o_opt.report import Report, Stats
from p2o_opt.source import load_source
from p2o_opt.targets.interface import edit_interface
from p2o_opt.targets.legalize import require_legal, require_shapes
from p2o_opt.verified import Verifier


def export(
    model: StrPath,
    output: StrPath | None = None,
    *,
    profile: StrPath = "cpu",
    opset: int | None = None,
    precision: str | None = None,
    calib: StrPath | None = None,
    input_shapes: Shapes | None = None,
    outputs: Sequence[str] | None = None,
    strict: bool = False,
    data: StrPath | None = None,
    weights: StrPath | None = None,
    enable: Sequence[str] = (),
    disable: Sequence[str] = (),
    exclude: Sequence[str] = (),
    error_budget: float | None = None,
    metric: Callable[..., float] | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    channels: str | None = None,
    dictionary: StrPath | None = None,
    cut_nms: bool = False,
    freeze: Mapping[str, Any] | None = None,
    rename: Mapping[str, str] | None = None,
    image_input: bool = False,
    progress: Callable[[str, int, int], None] | None = None,
) -> Report:
    """Convert, optimize, quantize and verify `model`, and write it to `output`. docs/commands.md has the arguments."""
    path = Path(output if output is not None else f"{model_name(Path(model))}.onnx")
    if opset is not None and not MIN_OPSET <= opset <= MAX_OPSET:
        raise InputError(f"Opset {opset} is not supported. Choose one from {MIN_OPSET} to {MAX_OPSET}.")
    with os_errors(), locate(Path(model), Path(weights) if weights else None) as files:
        check_output(path, [Path(given) for given in (model, files.program, files.weights, calib, data) if given])
        settings = switched(load_profile(profile), enable, disable)
        source = load_source(files, opset or settings.opset, input_shapes, outputs, cut_nms)
        baseline, config = source.model, _with_dictionary(source.config, dictionary)
        if not outputs:
            metadata.check_dictionary(baseline, config)
        steps = overridden(config.preprocessing, mean, std, channels)
        steps = edit_interface(baseline, steps, freeze=freeze, rename=rename, image_input=image_input)
        require_shapes(baseline, settings, steps.size if steps else None)
        inputs = [port(value) for value in baseline.graph.inputs]
        calibration, given = (find_samples(Path(found), inputs, steps) if found else [] for found in (calib, data))

        precision = resolve(precision, baseline, bool(calibration))
        was_quantized = is_quantized(baseline)
        literal = was_quantized and not active(settings) and not calibration and precision.startswith("int8")
        start = baseline if literal else taken_apart(baseline, keep_rounding=precision == "int8")
        if was_quantized and precision.startswith("int8"):
            settings = switched(settings, disable=REGRIDDING)
        verifier = Verifier(start, given or calibration, steps.size if steps else None)
        result = verifier.optimized(settings, opset or settings.opset, late=precision == "fp32")
        inexact = source.inexact + result.approximations
        if strict and inexact:
            raise Unsupported("--strict refuses what would change the model's meaning:\n  " + "\n  ".join(inexact))
        final, account, warnings = result.model, None, inexact + result.notes
        if precision != "fp32" and not literal:
            recipe = settings.quantize
            recipe = replace(recipe, exclude=(*recipe.exclude, *exclude), error_budget=error_budget or recipe.error_budget)
            request = Request(precision, recipe, calibration, verifier.feeds, was_quantized, source.thresholds, metric, progress or (lambda *_: None), warnings)
            fastest = without_rounding(final)
            tune(fastest, settings)
            final, account = lower_precision(final, fastest, request)
        require_legal(final, settings)

        metadata.attach(final, replace(config, preprocessing=steps), settings.name)
        final.producer_name, final.producer_version = "p2o-opt", __version__
        with staged(path) as draft:
            size = sum(file.stat().st_size for file in save(final, draft))
            verifier.check_file(draft)
        if source.format != "onnx" and opset_of(final) > (opset or settings.opset or DEFAULT_OPSET):
            warnings.append(f"The opset was raised to {opset_of(final)}, because an operator needs it.")
        return Report(
            source=str(model),
            format=source.format,
            output=str(path),
            profile=settings.name,
            precision=precision,
            opset=opset_of(final),
            ir_version=final.ir_version,
            inputs=[port(value) for value in final.graph.inputs],
            outputs=[port(value) for value in final.graph.outputs],
            before=_stats(baseline, serialized_bytes(baseline)),
            after=_stats(final, size),
            passes=result.passes,
            verification=result.verification,
            quantization=account,
            warnings=warnings,
        )


def _with_dictionary(config: Config, path: StrPath | None) -> Config:
    if path is None:
        return config
    characters = tuple(read_text(Path(path)).rstrip("\n").split("\n"))
    return replace(config, characters=characters, decoder=config.decoder or "CTCLabelDecode")


def _stats(model: ir.Model, size: int) -> Stats:
    operators = census(model)
    return Stats(sum(operators.values()), size, operators)

"""The stages of an export, in order."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir
from msgspec.structs import replace

from p2o_opt.data import metadata
from p2o_opt.data.config import overridden, with_dictionary
from p2o_opt.data.samples import find_samples
from p2o_opt.errors import InputError, Unsupported
from p2o_opt.exporter.locate import locate, model_name
from p2o_opt.files import StrPath, check_output, os_errors, staged
from p2o_opt.graph.model import census, opset_of, save, serialized_bytes
from p2o_opt.graph.signature import Shapes, port
from p2o_opt.optimize.schedule import switched
from p2o_opt.profiles import adjusted, load_profile
from p2o_opt.profiles.schema import DEFAULT_OPSET
from p2o_opt.quant.precision import lower_precision
from p2o_opt.quant.request import plan
from p2o_opt.report import Report, Stats
from p2o_opt.stages.source import load_source
from p2o_opt.stages.verified import Verifier
from p2o_opt.targets.interface import edit_interface
from p2o_opt.targets.legalize import require_legal, require_shapes

_OTHER_FORMATS = (".data", ".json", ".npy", ".npz", ".ort", ".pdiparams", ".pdmodel", ".toml", ".yaml", ".yml")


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
    if path.suffix.lower() in _OTHER_FORMATS:
        raise InputError(f"The output is an ONNX file, so name it .onnx and not {path.suffix}. `package` writes .ort.")
    with os_errors(), locate(Path(model), Path(weights) if weights else None) as files:
        read = (model, files.program, files.weights, calib, data, profile, dictionary)
        check_output(path, [Path(given) for given in read if given])
        settings = adjusted(switched(load_profile(profile), enable, disable), opset, exclude, error_budget)

        source = load_source(files, settings.opset, input_shapes, outputs, cut_nms)
        baseline, config = source.model, with_dictionary(source.config, dictionary)
        if not outputs:
            metadata.check_dictionary(baseline, config)
        steps = overridden(config.preprocessing, mean, std, channels)
        steps = edit_interface(baseline, steps, freeze=freeze, rename=rename, image_input=image_input)
        size_hint, inputs = steps.size if steps else None, [port(value) for value in baseline.graph.inputs]
        require_shapes(baseline, settings, size_hint)
        calibration, given = (find_samples(Path(found), inputs, steps) if found else [] for found in (calib, data))

        request = plan(
            baseline, not files.is_onnx, settings, precision, calibration, source.thresholds, metric, progress
        )
        verifier = Verifier(request.start, given or calibration, size_hint)
        optimized = verifier.optimized(request.profile, late=request.precision == "fp32")
        inexact = source.inexact + optimized.approximations
        if strict and inexact:
            raise Unsupported("--strict refuses what would change the model's meaning:\n  " + "\n  ".join(inexact))
        final, account, shortfalls = lower_precision(optimized.model, request, verifier.feeds)
        require_legal(final, settings)
        if steps and steps.unknown_steps and (calibration or given):
            shortfalls.append(
                f"Images are prepared without the unknown steps {list(steps.unknown_steps)}; .npz is exact."
            )
        if account is None and (exclude or error_budget or metric):
            shortfalls.append("Nothing is quantized here, so --exclude and --error-budget have no effect.")

        metadata.attach(final, replace(config, preprocessing=steps), settings.name)
        with staged(path) as draft:
            size = sum(file.stat().st_size for file in save(final, draft))
            verifier.check_file(draft)
        return Report(
            source=str(model),
            format=source.format,
            output=str(path),
            profile=settings.name,
            precision=request.precision,
            opset=opset_of(final),
            ir_version=final.ir_version,
            inputs=[port(value) for value in final.graph.inputs],
            outputs=[port(value) for value in final.graph.outputs],
            before=_stats(baseline, serialized_bytes(baseline)),
            after=_stats(final, size),
            passes=optimized.passes,
            verification=optimized.verification,
            quantization=account,
            warnings=inexact + optimized.notes + shortfalls + _requirements(final, source.format, settings.opset),
        )


def _stats(model: ir.Model, size: int) -> Stats:
    operators = census(model)
    return Stats(sum(operators.values()), size, operators)


def _requirements(model: ir.Model, source_format: str, opset: int | None) -> list[str]:
    """What the file asks of a runtime, beyond what the user would expect."""
    found = []
    if source_format != "onnx" and opset_of(model) > (opset or DEFAULT_OPSET):
        found.append(f"The opset was raised to {opset_of(model)}, because an operator needs it.")
    if source_format != "onnx" and "FusedConv" in census(model):
        found.append("This model needs onnxruntime 1.30 or newer. For any other runtime, --disable fused_hard_swish.")
    return found

"""MODEL, in any of its forms, to a Baseline."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import msgspec
import onnx_ir as ir

from p2o_opt.data import images, metadata
from p2o_opt.data.config import Config, read_config
from p2o_opt.data.dataset import Dataset
from p2o_opt.data.options import PRESETS
from p2o_opt.data.samples import find_samples, sample_warnings, unread_files
from p2o_opt.end_to_end.models import END_TO_END
from p2o_opt.errors import InputError
from p2o_opt.exporter.convert import convert
from p2o_opt.exporter.cut import before_nms
from p2o_opt.exporter.locate import ModelFiles, locate
from p2o_opt.exporter.program import Program
from p2o_opt.exporter.read import read_program
from p2o_opt.exporter.stored import thresholds, with_real_weights
from p2o_opt.files import StrPath
from p2o_opt.graph.load import load_onnx
from p2o_opt.graph.model import opset_of
from p2o_opt.inference.engines.native import format_of
from p2o_opt.inference.photos import files_under
from p2o_opt.profiles.schema import DEFAULT_OPSET
from p2o_opt.runtime.native import NativeModel, outline
from p2o_opt.targets.interface import edit_interface
from p2o_opt.tasks import Task
from p2o_opt.workflow.baseline import Baseline
from p2o_opt.workflow.characters import with_characters
from p2o_opt.workflow.diagnostics import Level
from p2o_opt.workflow.freed_sizes import follow_freed_sizes
from p2o_opt.workflow.opset import in_runnable_opset
from p2o_opt.workflow.options import ModelOptions
from p2o_opt.workflow.settings import settled


@contextlib.contextmanager
def opened(
    model: StrPath,
    options: ModelOptions,
    calib: StrPath | None = None,
    data: StrPath | None = None,
    for_photos: bool = False,
) -> Iterator[Baseline]:
    """The model as baseline ONNX, with its configuration and its samples. An archive stays unpacked."""
    with locate(Path(model), options.weights_path) as files:
        yield with_samples(
            read_baseline(str(model), files, options, for_photos or has_photos(calib, data)), calib, data
        )


def load(
    model: StrPath,
    options: ModelOptions,
    calib: StrPath | None = None,
    data: StrPath | None = None,
    for_photos: bool = False,
) -> Baseline:
    with opened(model, options, calib, data, for_photos) as baseline:
        return baseline


def read_baseline(source: str, files: ModelFiles, options: ModelOptions, for_photos: bool = False) -> Baseline:
    """An ONNX file keeps its own opset here. One that is `for_photos` may get the usual preprocessing of its task."""
    if format_of(files.program):
        return _native(source, files, options, for_photos)
    if not files.is_onnx:
        return converted(source, files, read_program(files), options, for_photos)
    if files.weights:
        raise InputError("An ONNX file names its own weights. Leave out --weights.")
    if options.cut_nms:
        raise InputError("--cut-nms needs the Paddle model. Cut an ONNX file with --outputs.")
    model, warnings = in_runnable_opset(load_onnx(files.program, options.input_shapes, options.outputs))
    warnings += follow_freed_sizes(model, can_run=True)
    config, task, doubts = _configured(model, metadata.onnx_config(model, files.program.parent), options, for_photos)
    return Baseline(source, files, "onnx", model, config, task, Level.WARNING.of(*warnings, *doubts))


def _native(source: str, files: ModelFiles, options: ModelOptions, for_photos: bool) -> Baseline:
    if options.edits_graph or options.input_shapes or options.characters is not None or files.weights:
        raise InputError(f"{source} is a finished file, whose graph no option changes. Give those to `export`.")
    native = NativeModel(files.program)
    model = outline(native.about)
    config, task, doubts = _configured(model, metadata.stored_config(model) or Config(), options, for_photos, False)
    return Baseline(source, files, native.about.engine, model, config, task, Level.WARNING.of(*doubts), native=native)


def converted(
    source: str, files: ModelFiles, program: Program, options: ModelOptions, for_photos: bool = False
) -> Baseline:
    program, recorded = needed_part(program, options)
    model, notes = convert(program, options.opset, options.input_shapes)
    model.metadata_props.update(recorded)
    warnings = follow_freed_sizes(model, can_run=program.has_weights)
    config, task, doubts = _configured(
        model, read_config(files.program.parent), options, for_photos, program.has_weights
    )
    warnings += doubts
    if opset_of(model) > (options.opset or DEFAULT_OPSET):
        warnings.append(f"The opset was raised to {opset_of(model)}, because an operator needs it.")
    said = Level.INEXACT.of(*notes.inexact) + Level.WARNING.of(*warnings) + Level.REMARK.of(*notes.remarks)
    ranges = thresholds(program) | notes.thresholds
    return Baseline(source, files, program.format, model, config, task, said, ranges, program.has_weights)


def needed_part(program: Program, options: ModelOptions) -> tuple[Program, dict[str, str]]:
    """The program cut where the options say, and the metadata that records a cut NMS."""
    program, recorded = with_real_weights(program), dict[str, str]()
    if options.cut_nms:
        program, recorded = before_nms(program)
    return program.pruned(options.outputs), recorded


def with_samples(baseline: Baseline, calib: StrPath | None, data: StrPath | None) -> Baseline:
    inputs, steps = baseline.inputs, baseline.config.preprocessing
    if steps is None and baseline.config.assumed and has_photos(calib, data):
        raise no_preprocessing(baseline)
    dataset = Dataset(
        *(find_samples(Path(path), inputs, steps, baseline.config.tokenizer) if path else () for path in (calib, data))
    )
    warnings = sample_warnings([*dataset.calib, *dataset.data], baseline.config)
    warnings += [warning for path in (calib, data) if path for warning in unread_files(Path(path))]
    return replace(baseline, dataset=dataset).with_warnings(*warnings)


def no_preprocessing(baseline: Baseline) -> InputError:
    if END_TO_END in baseline.model.metadata_props:
        return InputError(f"{baseline.source} is end-to-end, for a bare onnxruntime. Export it without that flag.")
    if all(len(each.shape) == 2 and "int" in each.dtype for each in baseline.inputs):
        return InputError(f"{baseline.source} takes tokens. Give --tokenizer with its tokenizer.json.")
    cause = f"{baseline.source} has no inference.yml that says how to prepare a photo. {baseline.config.assumed}"
    return InputError(
        f"{cause.strip()} Give --preset ({', '.join(PRESETS)}); or --mean, --std, --channels and --resize."
    )


def reconfigured(baseline: Baseline, options: ModelOptions) -> Baseline:
    """A copy of a model that was loaded without the options that leave its conversion alone, now with them."""
    model = baseline.model.clone()
    config, task, doubts = _configured(model, baseline.config, options, True, baseline.has_weights)
    return replace(baseline, model=model, config=config, task=task).with_warnings(*doubts)


def has_photos(*paths: StrPath | None) -> bool:
    files = (
        file for path in paths if path for file in (files_under(Path(path)) if Path(path).is_dir() else [Path(path)])
    )
    return any(file.suffix.lower() in images.SUFFIXES for file in files)


def _configured(
    model: ir.Model, config: Config, options: ModelOptions, for_photos: bool, can_run: bool = True
) -> tuple[Config, Task, list[str]]:
    """What `settled` gives. The model's ports are edited too."""
    config, task, warnings = settled(model, config, options, for_photos, can_run)
    if options.characters is not None:
        config, task = with_characters(model, config, task, options.characters)
    steps = edit_interface(
        model, config.preprocessing, freeze=options.freeze, rename=options.rename, image_input=options.image_input
    )
    return msgspec.structs.replace(config, preprocessing=steps, task=task.name if task.known else ""), task, warnings

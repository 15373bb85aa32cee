"""MODEL, in any of its forms, to a Baseline."""

from dataclasses import replace
from pathlib import Path

import msgspec
import onnx_ir as ir

from p2o_opt.data import images, metadata
from p2o_opt.data.config import Config, read_config
from p2o_opt.data.dataset import Dataset
from p2o_opt.data.options import with_options
from p2o_opt.data.samples import find_samples, sample_warnings
from p2o_opt.errors import InputError
from p2o_opt.exporter.convert import convert
from p2o_opt.exporter.cut import before_nms
from p2o_opt.exporter.locate import ModelFiles
from p2o_opt.exporter.program import Program
from p2o_opt.exporter.read import read_program
from p2o_opt.exporter.stored import thresholds, with_real_weights
from p2o_opt.files import StrPath
from p2o_opt.graph.load import load_onnx
from p2o_opt.graph.model import opset_of
from p2o_opt.profiles.schema import DEFAULT_OPSET
from p2o_opt.stages.baseline import Baseline
from p2o_opt.stages.batch import follow_freed_sizes
from p2o_opt.stages.opset import in_runnable_opset
from p2o_opt.stages.options import ModelOptions
from p2o_opt.targets.interface import edit_interface
from p2o_opt.tasks import Task, check_class_names, detect_task


def read_baseline(source: str, files: ModelFiles, options: ModelOptions, for_photos: bool = False) -> Baseline:
    """An ONNX file keeps its own opset here. One that is `for_photos` may get the usual preprocessing of its task."""
    if not files.is_onnx:
        return converted(source, files, read_program(files), options, for_photos)
    if files.weights:
        raise InputError("An ONNX file names its own weights. Leave out --weights.")
    if options.cut_nms:
        raise InputError("--cut-nms needs the Paddle model. Cut an ONNX file with --outputs.")
    model, warnings = in_runnable_opset(load_onnx(files.program, options.input_shapes, options.outputs))
    warnings += follow_freed_sizes(model, can_run=True)
    config, task = _configured(model, metadata.onnx_config(model, files.program.parent), options, for_photos)
    return Baseline(source, files, "onnx", model, config, task, notes=warnings)


def converted(
    source: str, files: ModelFiles, program: Program, options: ModelOptions, for_photos: bool = False
) -> Baseline:
    program, recorded = needed_part(program, options)
    model, notes = convert(program, options.opset, options.input_shapes)
    model.metadata_props.update(recorded)
    warnings = follow_freed_sizes(model, can_run=program.has_weights)
    config, task = _configured(model, read_config(files.program.parent), options, for_photos)
    ranges = thresholds(program) | notes.thresholds
    baseline = Baseline(source, files, program.format, model, config, task, notes.inexact, ranges, program.has_weights)
    baseline.notes.extend(warnings)
    baseline.remarks.extend(notes.remarks)
    if opset_of(model) > (options.opset or DEFAULT_OPSET):
        baseline.notes.append(f"The opset was raised to {opset_of(model)}, because an operator needs it.")
    return baseline


def needed_part(program: Program, options: ModelOptions) -> tuple[Program, dict[str, str]]:
    """The program cut where the options say, and the metadata that records a cut NMS."""
    program, recorded = with_real_weights(program), dict[str, str]()
    if options.cut_nms:
        program, recorded = before_nms(program)
    return program.pruned(options.outputs), recorded


def with_samples(baseline: Baseline, calib: StrPath | None, data: StrPath | None) -> Baseline:
    inputs, steps = baseline.inputs, baseline.config.preprocessing
    dataset = Dataset(*(find_samples(Path(path), inputs, steps) if path else () for path in (calib, data)))
    warnings = sample_warnings([*dataset.calib, *dataset.data], baseline.config)
    return replace(baseline, dataset=dataset, notes=baseline.notes + warnings)


def reconfigured(baseline: Baseline, options: ModelOptions) -> Baseline:
    """A model that was loaded for photos without the options that leave its conversion alone, now with them."""
    config, task = _configured(baseline.model, baseline.config, options, for_photos=True)
    return replace(baseline, config=config, task=task)


def has_photos(*paths: StrPath | None) -> bool:
    files = (file for path in paths if path for file in (Path(path), *Path(path).rglob("*")))
    return any(file.suffix.lower() in images.SUFFIXES for file in files)


def _configured(model: ir.Model, config: Config, options: ModelOptions, for_photos: bool) -> tuple[Config, Task]:
    """The configuration and the task that the options make of the model's own. Its ports are edited too."""
    config = with_options(config, dictionary=options.dictionary, class_names=options.class_names)  # may tell the task
    config = with_options(
        config,
        preset=options.preset,
        resize=options.resize,
        mean=options.mean,
        std=options.std,
        channels=options.channels,
        likely_task=detect_task(model, config, options.task).name,
        for_photos=for_photos,
    )
    if not options.outputs:
        metadata.check_dictionary(model, config)
    task = detect_task(model, config, options.task)
    if options.class_names:
        check_class_names(model, task)
    steps = edit_interface(
        model, config.preprocessing, freeze=options.freeze, rename=options.rename, image_input=options.image_input
    )
    return msgspec.structs.replace(config, preprocessing=steps, task=task.name if task.known else ""), task

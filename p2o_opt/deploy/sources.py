"""The models that go into a bundle, loaded: each with its name, its samples and its place in any pipeline."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from p2o_opt.data.samples import Sample
from p2o_opt.deploy import ocr, pose
from p2o_opt.deploy.manifest import Pipeline
from p2o_opt.deploy.variants import folder_name
from p2o_opt.errors import InputError, UsageError
from p2o_opt.exporter.locate import model_name
from p2o_opt.files import StrPath
from p2o_opt.workflow.baseline import Baseline
from p2o_opt.workflow.load import load, reconfigured, with_samples
from p2o_opt.workflow.monitor import Monitor
from p2o_opt.workflow.options import ModelOptions
from p2o_opt.workflow.provenance import record_source


@dataclass(frozen=True)
class Sources:
    """All the models, converted with one set of options. Each goes by its name in the bundle."""

    options: ModelOptions
    baselines: dict[str, Baseline]
    pipeline: Pipeline | None
    golden: dict[str, Sequence[Sample]]  # the samples that the user lets ship


def load_sources(
    sources: Sequence[StrPath],
    options: ModelOptions,
    calib: StrPath | None,
    data: StrPath | None,
    golden: StrPath | None,
    monitor: Monitor,
) -> Sources:
    baselines, pipeline = _load(sources, options, calib, data, monitor)
    samples = [sample for each in baselines.values() for sample in each.dataset.calib]
    for each in baselines.values():
        record_source(each, options, samples)
    shipped = _load(sources, options, None, golden, monitor)[0] if golden else {}
    return Sources(options, baselines, pipeline, {name: each.dataset.data for name, each in shipped.items()})


def _load(
    sources: Sequence[StrPath],
    options: ModelOptions,
    calib: StrPath | None,
    data: StrPath | None,
    monitor: Monitor,
) -> tuple[dict[str, Baseline], Pipeline | None]:
    """Each model with its samples, by its name in the bundle; and the pipeline that they form, if they do."""
    if len(sources) == 1:
        return {"model": load(sources[0], options, calib, data, for_photos=True)}, None
    if not sources or options.weights:
        raise InputError("A bundle needs at least one model, and --weights goes with only one. Correct that.")
    conversion = ModelOptions(
        opset=options.opset, input_shapes=options.input_shapes, outputs=options.outputs, cut_nms=options.cut_nms
    )
    converted = [load(source, conversion) for source in sources]
    if all(each.task.name != "text_recognition" for each in converted) and (options.dictionary or options.characters):
        raise UsageError("--dictionary and --characters have no effect here: no model reads text. Leave them out.")
    roles = ocr.pipeline_roles(converted)
    models = {role: ocr.in_role(converted[index], role, options) for index, role in roles.items()}
    pipeline = None
    if roles:
        models = ocr.with_pipeline_samples(models, calib, data, monitor)
        pipeline = Pipeline(ocr.DETECTOR, ocr.CLASSIFIER if ocr.CLASSIFIER in models else None, ocr.RECOGNIZER)
        options = ModelOptions(image_input=options.image_input)  # the others were for the pipeline
    for index, baseline in enumerate(converted):
        if index not in roles:
            name = folder_name(model_name(Path(baseline.source)))
            while name in models:
                name += f"-{index + 1}"
            own = (
                options
                if baseline.task.name == "text_recognition"
                else replace(options, dictionary=None, characters=None)
            )
            models[name] = with_samples(reconfigured(baseline, own), calib, data)
    return pose.with_people(models, monitor), pipeline

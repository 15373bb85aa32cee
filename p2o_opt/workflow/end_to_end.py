"""`export --end-to-end`: the chosen model with its preprocessing and decoding, held to Python's and to the gate."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import cv2
import numpy as np
import onnx_ir as ir
from msgspec.structs import replace

from p2o_opt.backends import Artifact
from p2o_opt.data.drawn_text import drawn_line
from p2o_opt.data.samples import Feed
from p2o_opt.end_to_end.decoding import Reading, is_rescaled
from p2o_opt.end_to_end.models import END_TO_END, PHOTO, Whole, whole
from p2o_opt.errors import Unsupported, VerificationError
from p2o_opt.evaluation.measures import TaskLoss
from p2o_opt.graph.model import census
from p2o_opt.graph.signature import port
from p2o_opt.inference.decoders import mask_of
from p2o_opt.inference.engines.native import FORMATS
from p2o_opt.inference.preprocess import prepare
from p2o_opt.profiles.schema import Profile
from p2o_opt.profiles.target import Target
from p2o_opt.runtime.releases import oldest_release, require_release
from p2o_opt.runtime.session import Session
from p2o_opt.tasks import SampleLoss
from p2o_opt.workflow import export as workflow
from p2o_opt.workflow.baseline import Baseline
from p2o_opt.workflow.report import Report, Stats
from p2o_opt.workflow.summary import Choice
from p2o_opt.workflow.workbench import Trial, Workbench

_DRAWN_SIZES = (333, 250), (97, 411)  # with no photos of the user's
_GREY_LEVELS = 1  # of the mean difference from Python's input, which is rounded to bytes
_OTHER_PIXELS = 1e-3  # the share of a mask that may lie on the other side of a tie


def require_end_to_end(baseline: Baseline, profile: Profile, path: Path) -> None:
    """Refuse before any work is done."""
    if profile.target != Target() or path.suffix.lower() in FORMATS:
        raise Unsupported("--end-to-end writes an .onnx file for onnxruntime. Use a profile such as cpu, arm or web.")
    _whole(baseline, baseline.model)


def write_end_to_end(bench: Workbench, choice: Choice, path: Path) -> Report:
    """If the winner no longer passes the gate, the next trial that had passed takes its place."""
    others = [trial for trial in reversed(bench.trials) if trial.verdict.passes and trial is not choice.winner]
    for trial in [choice.winner, *others]:
        bench.monitor.progress(f"Checking {trial.candidate.name} from photo to answer")
        built = _whole(bench.baseline, trial.candidate.model)
        if not (shortfall := _checked(bench, trial, built)):
            break
    else:
        raise VerificationError(f"From photo to answer, {shortfall}. Use a higher precision, or allow more.")
    model, artifact = built.model, _compiled(bench, built.model)
    report = workflow.write(bench, Choice(trial, choice.times), path, artifact)
    inputs, outputs = ([port(value) for value in ports] for ports in (model.graph.inputs, model.graph.outputs))
    after = Stats(sum(census(model).values()), artifact.size, census(model))
    return replace(report, inputs=inputs, outputs=outputs, after=after, min_onnxruntime=oldest_release(model)[0])


def _whole(baseline: Baseline, model: ir.Model) -> Whole:
    reading = Reading(baseline.task.name, baseline.task.parameters, baseline.task.labels, is_rescaled(baseline.inputs))
    try:
        return whole(model, baseline.config.preprocessing, reading)
    except Unsupported as error:
        raise Unsupported(
            f"The model cannot be written from end to end: {error}. Without --end-to-end, `p2o_opt.load` runs it."
        ) from error


def _compiled(bench: Workbench, model: ir.Model) -> Artifact:
    """The metadata keeps the names of the classes, and loses what would tell a reader to prepare or to decode."""
    if bench.profile.onnxruntime:
        require_release(model, bench.profile.onnxruntime)
    for key in ("character", "p2o_opt.task", "p2o_opt.task_parameters", "p2o_opt.preprocessing"):
        model.metadata_props.pop(key, None)
    model.metadata_props[END_TO_END] = bench.baseline.task.name
    (folder := bench.scratch.with_name("end-to-end")).mkdir()
    artifact = bench.backend.compile(model, folder / bench.scratch.name)
    bench.backend.open(artifact).run({PHOTO: next(_photos(bench.baseline))})
    return artifact


def _checked(bench: Workbench, trial: Trial, built: Whole) -> str:
    """Raises if either end departs from Python's. Returns what it loses, if that is more than the gate allows."""
    baseline, names = bench.baseline, [value.name or "" for value in built.model.graph.outputs]
    assert baseline.config.preprocessing
    steps, measure = baseline.config.preprocessing, bench.accuracy.gate.measure
    judges_task = isinstance(measure, TaskLoss) and any(sample.photo for sample in baseline.dataset.test)
    session = Session(built.probe)
    plain, losses = Session(baseline.model, exact=True) if judges_task else None, list[SampleLoss]()
    for photo in _photos(baseline):
        tensors, (feed, geometry) = session.run({PHOTO: photo}), prepare(photo, steps.parsed(), baseline.inputs)
        inner = [tensor for name, tensor in tensors.items() if name not in names]
        inputs, outputs = inner[: len(feed)], inner[len(feed) :]
        _check_inputs(inputs, feed, np.ptp(steps.black_and_white) / 255)
        _check_answer({name: tensors[name] for name in names}, baseline.task.decode(outputs, geometry))
        if plain:
            losses.append(baseline.task.loss(list(plain.run(feed).values()), outputs, feed))
    points, limit = baseline.task.pool(losses).points if losses else 0, bench.accuracy.gate.limit
    return f"{trial.candidate.name} loses {points:.3g} {measure.name}, and {limit:g} are allowed" * (points > limit)


def _photos(baseline: Baseline) -> Iterator[np.ndarray]:
    """Those that the gate holds out, or else drawn ones."""
    readers = [sample.photo for sample in baseline.dataset.test if sample.photo]
    yield from (read() for read in readers)
    for height, width in () if readers else _DRAWN_SIZES:
        colours = np.random.default_rng(0).integers(128, 256, (5, 7, 3), np.uint8)
        yield np.minimum(*(cv2.resize(each, (width, height)) for each in (colours, drawn_line("Photo 42"))))


def _check_inputs(got: list[np.ndarray], feed: Feed, grey_level: float) -> None:
    for ours, (name, want) in zip(got, feed.items(), strict=True):
        limit = _GREY_LEVELS * grey_level if want.ndim == 4 else 1e-3
        if ours.shape != want.shape or not np.abs(ours - want.astype(np.float32)).mean() <= limit:
            raise VerificationError(f"In ONNX, the preprocessing gives another {name!r}. Leave out --end-to-end.")


def _check_answer(got: Mapping[str, np.ndarray], answer: Mapping) -> None:
    """Entries whose scores tie may change places, so each column is compared in its own order."""
    if "mask" in got:
        agrees = np.mean(got["mask"] != mask_of(answer)) <= _OTHER_PIXELS
    elif "text" in got:
        agrees = sorted("".join(got["text"])) == sorted(answer["text"]) and abs(got["score"] - answer["score"]) < 1e-3
    elif "scores" in got:
        entries, keys = answer.get("objects", answer.get("classes")), {"scores": "score", "boxes": "box"}
        columns = [(got[name], [entry[key] for entry in entries]) for name, key in keys.items() if name in got]
        pairs = [(np.sort(ours, None), np.sort(wanted, None)) for ours, wanted in columns]
        agrees = all(a.shape == b.shape and np.allclose(a, b, 1e-3, 1e-3) for a, b in pairs)
    else:
        agrees = all(np.array_equal(*pair, equal_nan=True) for pair in zip(got.values(), answer["values"], strict=True))
    if not agrees:
        raise VerificationError("In ONNX, the decoding gives another answer. Leave out --end-to-end.")

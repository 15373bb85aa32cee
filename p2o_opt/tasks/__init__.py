"""What a model is for: how its outputs become an answer, how answers are scored, and what quantization costs it."""

from collections.abc import Sequence

import msgspec
import onnx_ir as ir

from p2o_opt.data.config import Config
from p2o_opt.data.postprocess import UNKNOWN_DECODER
from p2o_opt.errors import InputError, chosen
from p2o_opt.graph.nms import CUT_KEY
from p2o_opt.graph.signature import port
from p2o_opt.tasks.classification import Classification
from p2o_opt.tasks.detection import Detection
from p2o_opt.tasks.embedding import Embedding, joined_parts
from p2o_opt.tasks.keypoints import Keypoints
from p2o_opt.tasks.segmentation import Segmentation
from p2o_opt.tasks.sentence import Sentence
from p2o_opt.tasks.statistics import Loss, SampleLoss
from p2o_opt.tasks.table import Table
from p2o_opt.tasks.task import Task
from p2o_opt.tasks.text_detection import TextDetection
from p2o_opt.tasks.text_recognition import TextRecognition

__all__ = ["TASKS", "Loss", "SampleLoss", "Task", "detect_task", "recognized_task"]

# In the order in which they are tried on a graph.
_KINDS: tuple[type[Task], ...] = (
    Table,
    Detection,
    Classification,
    TextRecognition,
    TextDetection,
    Keypoints,
    Segmentation,
    Embedding,
    Sentence,
)
TASKS = {kind.name: kind for kind in _KINDS}


def detect_task(model: ir.Model, config: Config, override: str | None = None) -> Task:
    """The task that the user names, or else the model's YAML or metadata, or else the ending of its graph.

    If none does, it is an embedding whose `known` is False.
    """
    parameters = dict(config.task_parameters)
    if (decoder := parameters.pop(UNKNOWN_DECODER, None)) and not (override or config.task):
        return Embedding({"parts": joined_parts(model), UNKNOWN_DECODER: decoder}, known=False)
    labels = config.characters or config.labels
    kind = _named(override, model) if override else _stated(config, model) or recognized_task(model, labels)
    if kind is Sentence or (config.tokenizer and kind in (None, Embedding)):
        return Sentence()
    if kind is None or kind is Embedding:
        return Embedding({"parts": joined_parts(model)}, known=kind is not None)
    if kind is Detection:
        parameters |= _recorded_nms(model)
    return kind(parameters, config.characters if kind in (TextRecognition, Table) else config.labels)


def _named(name: str, model: ir.Model) -> type[Task]:
    kind = TASKS[chosen(name.replace("-", "_"), TASKS, "task")]
    if not kind.fits(model):
        outputs = ", ".join(str(port(value)) for value in model.graph.outputs)
        raise InputError(f"The task {name} reads {kind.layout}, but the model gives {outputs}. Choose another task.")
    return kind


def _stated(config: Config, model: ir.Model) -> type[Task] | None:
    """A model that was cut short no longer fits the task of its YAML."""
    kind = TASKS.get(config.task)
    return kind if kind and kind.fits(model) else None


def recognized_task(model: ir.Model, labels: Sequence[str] = ()) -> type[Task] | None:
    """Most tasks read one output. A model with more has another job too, which must be measured too."""
    kinds = _KINDS if len(model.graph.outputs) == 1 else (Table, Detection, Embedding)
    return next((kind for kind in kinds if kind.fits(model) and kind.recognizes(model, labels)), None)


def _recorded_nms(model: ir.Model) -> dict[str, str | float | int | bool]:
    """The settings of the NMS that was cut off. Its own score threshold is far below that of an answer."""
    try:
        settings = msgspec.json.decode(
            model.metadata_props.get(CUT_KEY, "{}"), type=dict[str, str | float | int | bool]
        )
    except msgspec.DecodeError as error:
        raise InputError(f"The model's {CUT_KEY} metadata is corrupt: {error}. Export it again.") from error
    return {"nms_score_threshold" if name == "score_threshold" else name: value for name, value in settings.items()}

"""What a bundle says of itself. It holds no time and no path, so the same input gives the same bytes."""

from typing import Any

import msgspec
from msgspec import Struct

from p2o_opt.data.migration import with_steps
from p2o_opt.data.preprocessing import Preprocessing
from p2o_opt.data.provenance import Provenance
from p2o_opt.graph.signature import Port
from p2o_opt.inference.ocr import OcrPipeline

NAME = "manifest.json"
FORMAT, VERSION = "p2o-opt-bundle", 3


class File(Struct, frozen=True):
    sha256: str
    bytes: int


class Golden(Struct, frozen=True):
    file: str  # .npz, with the keys `in:NAME` and `out:INDEX`
    data: str  # "given" or "generated"
    tolerances: list[float | None]  # of each output's relative error; None if it is unstable
    unordered_tolerances: list[float | None] = []  # for each unstable output, of the error of its sorted values


class Minimal(Struct, frozen=True):
    """For a minimal build of onnxruntime."""

    file: str
    operators: str
    min_onnxruntime: str


class Model(Struct, frozen=True):
    profile: str
    file: str
    precision: str
    opset: int
    ir_version: int
    min_onnxruntime: str
    inputs: list[Port]
    outputs: list[Port]
    preprocessing: Preprocessing | None
    labels: tuple[str, ...]
    dictionary: str | None  # a file with one entry a line
    golden: Golden
    ort: Minimal | None
    name: str = "model"  # the same in each profile
    task: str = ""
    task_parameters: dict[str, Any] = {}
    needs_fp16_cores: bool = False  # only 64-bit ARM CPUs with fp16 arithmetic can load it
    tokenizer: str | None = None  # the tokenizer.json of a model that takes text
    provenance: Provenance | None = None


class Pipeline(Struct, frozen=True):
    """The models that read a photo's text together, by name."""

    detector: str
    classifier: str | None
    recognizer: str
    cls_thresh: float = OcrPipeline.cls_thresh
    drop_score: float = OcrPipeline.drop_score
    squeeze: float = OcrPipeline.squeeze


class Manifest(Struct, frozen=True, kw_only=True):
    format: str = FORMAT
    version: int = VERSION
    tools: dict[str, str]
    models: list[Model]
    chain: Pipeline | None = None
    files: dict[str, File]


def from_table(table: dict[str, Any]) -> Manifest:
    """Of any version. Version 1 lacks the fields that have defaults. Raises ValueError."""
    models = msgspec.convert(table.get("models"), list[dict])
    models = [model | {"preprocessing": with_steps(model.get("preprocessing"))} for model in models]
    return msgspec.convert(table | {"models": models}, Manifest)

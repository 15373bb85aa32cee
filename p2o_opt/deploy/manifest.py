"""What a bundle says of itself. It holds no time and no path, so the same input gives the same bytes."""

from msgspec import Struct

from p2o_opt.data.config import Preprocessing
from p2o_opt.graph.signature import Port

NAME = "manifest.json"
FORMAT, VERSION = "p2o-opt-bundle", 1


class File(Struct, frozen=True):
    sha256: str
    bytes: int


class Golden(Struct, frozen=True):
    file: str  # .npz, with the keys `in:NAME` and `out:INDEX`
    data: str  # "given" or "generated"
    tolerances: list[float | None]  # of each output's relative error; None compares only its type and rank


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


class Manifest(Struct, frozen=True, kw_only=True):
    format: str = FORMAT
    version: int = VERSION
    tools: dict[str, str]
    models: list[Model]
    files: dict[str, File]

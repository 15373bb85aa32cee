"""What a profile can say. docs/profiles.md describes each key."""

from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

from p2o_opt.profiles.accuracy import Accuracy
from p2o_opt.profiles.cores import Cores
from p2o_opt.profiles.quantize import QuantConfig
from p2o_opt.profiles.target import Target

VERSION = 2
MIN_OPSET, DEFAULT_OPSET, MAX_OPSET = 10, 17, 28
Precision = Literal["fp32", "fp16", "int8", "int8-dynamic", "int8-weights", "int4-weights"]
PRECISIONS: tuple[str, ...] = (*get_args(Precision), "auto")
EngineName = Literal["onnxruntime", "mnn", "ncnn", "openvino", "rknn"]
HALF_ENGINES = ("mnn", "ncnn")  # they compute a float32 graph in float16 if they are told to
MAX_THREADS = 256
NEWEST_QDQ_OPSET = 27  # onnxruntime has no QuantizeLinear beyond it


class Onnxsim(Struct, frozen=True):
    enabled: bool = False
    fold_limit_kb: Annotated[int, Meta(gt=0)] = 256  # the largest constant that folding may create


class Onnxoptimizer(Struct, frozen=True):
    passes: tuple[str, ...] = ()


class Profile(Struct, frozen=True):
    name: str
    description: str = ""
    engine: EngineName = "onnxruntime"  # that runs the file, unless the output is named .onnx
    platform: str = ""  # the chip, as the engine's toolchain names it
    next_step: str = ""  # what to do with the file, which is `{file}` here
    opset: Annotated[int, Meta(ge=MIN_OPSET, le=MAX_OPSET)] | None = None
    precision: Literal[Precision, "auto"] | None = None  # by default the model's own, or auto with samples
    tune_seconds: Annotated[float, Meta(gt=0)] = 300.0
    threads: Annotated[int, Meta(ge=1, le=MAX_THREADS)] = 1  # on which candidates are timed
    onnxruntime: str | None = None  # the oldest release that must load the model
    provider: str = "cpu"  # the execution provider on which candidates are timed
    passes: dict[str, bool] = {}
    onnxsim: Onnxsim = Onnxsim()
    onnxoptimizer: Onnxoptimizer = Onnxoptimizer()
    accuracy: Accuracy = Accuracy()
    quantize: QuantConfig = QuantConfig()
    target: Target = Target()
    cores: Cores = Cores()

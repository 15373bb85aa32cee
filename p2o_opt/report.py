"""What an export tells its caller. The fields are the keys of `--json`."""

from msgspec import Struct

from p2o_opt.graph.signature import Port


class Stats(Struct, frozen=True):
    nodes: int
    bytes: int
    operators: dict[str, int]


class Verification(Struct, frozen=True):
    reference: str
    data: str  # "given", "generated", or "none" if the model only loaded
    samples: int
    max_difference: float | None  # of the float32 graph, before any quantization


class LayerError(Struct, frozen=True):
    name: str
    op: str
    precision: str
    error: float  # its output's root-mean-square error, relative to the float model's


Layer = LayerError  # its released name


class Quantization(Struct, frozen=True):
    method: str  # "static", "trained", "dynamic", "weights" or "fp16"
    calibration_samples: int
    held_out_samples: int
    error: float | None  # on the held-out samples: relative root-mean-square error, or the caller's metric
    error_budget: float | None
    float_bytes: int
    float_ms: float | None  # on this machine, on one thread
    quantized_ms: float | None
    layers: list[LayerError]  # the worst first


class Report(Struct, frozen=True):
    source: str
    format: str  # "pir", "legacy" or "onnx"
    output: str
    profile: str
    precision: str
    opset: int
    ir_version: int
    inputs: list[Port]
    outputs: list[Port]
    before: Stats  # the baseline conversion
    after: Stats
    passes: dict[str, int]  # rewrites made, or for a library, nodes removed
    verification: Verification
    quantization: Quantization | None
    warnings: list[str]
    version: int = 1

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


class LossReport(Struct, frozen=True):
    """Estimated without labels, from the float model's own probabilities."""

    task: str
    metric: str
    points: float  # out of 100
    margin: float  # of the 95% confidence interval
    max_loss: float


class Speed(Struct, frozen=True):
    unit: str
    where: str  # it was timed or estimated
    float32: float
    quantized: float
    all_quantized: float | None = None  # if layers went back to float: the time without that


class Estimate(Struct, frozen=True):
    """Of one inference on the first sample, from the profile's table of what kernels cost."""

    unit: str
    where: str
    baseline: float
    exported: float


class Footprint(Struct, frozen=True):
    load_ms: float
    peak_bytes: int | None  # of a process that runs only this model
    idle_bytes: int | None  # of that process before it loaded the model


class QuantReport(Struct, frozen=True):
    method: str  # "static", "trained", "dynamic", "weights" or "fp16"
    calibration_samples: int
    held_out_samples: int  # those of --data, if it is given
    error: float | None  # on the held-out samples: relative root-mean-square error, or the caller's metric
    error_budget: float | None
    float_bytes: int
    layers: list[LayerError]  # the worst first
    loss: LossReport | None = None  # on the held-out samples, where the task is known
    speed: Speed | None = None  # on the target, as far as that can be told
    sent_back: list[str] = []  # the layers that went back to float to keep the loss within its limit
    loss_without: float | None = None  # the loss or error with those in integers, on the samples that were chosen on
    checked_in: str = ""  # the engine that ran the written file for the gate, or the simulation of it
    perturbed_samples: int = 0
    perturbed: float | None = None  # the loss or error on those


class TrialReport(Struct, frozen=True):
    name: str
    time: float
    loss: float  # on the held-out samples, if it got as far as those
    margin: float
    chosen: bool
    passes: bool = True  # the gate


class Tuning(Struct, frozen=True):
    unit: str  # of time
    where: str
    measure: str  # of loss
    limit: float
    trials: list[TrialReport]  # float32 first
    profile: str = ""  # the file that builds the chosen one again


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
    quantization: QuantReport | None
    warnings: list[str]
    version: int = 1
    min_onnxruntime: str = ""  # the oldest release that loads the file
    task: str | None = None
    tuning: Tuning | None = None
    footprint: Footprint | None = None  # where it was timed on real samples
    remarks: list[str] = []  # worth knowing, but no cause for worry
    for_this_machine: bool = True  # if not, times that are taken here say nothing of the target
    estimate: Estimate | None = None
    next_step: str = ""
    engine: str = ""  # with its version, if the file is in another format than ONNX
    companions: list[str] = []  # the files beside it that it needs

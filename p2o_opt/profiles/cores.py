"""The `[cores]` table of a profile: what onnxruntime's CPU kernels can do on the target, and at what cost."""

from msgspec import Struct


class Cores(Struct, frozen=True):
    fp16_kernels: bool = False  # fp16 is written for the channels-last kernels that onnxruntime has on 64-bit ARM
    costs: dict[str, tuple[float, ...]] = {}  # for runtime/costs.py; with them, the host's timings choose nothing
    try_passes: tuple[str, ...] = ()  # they pay on some of these CPUs only, so `auto` times them

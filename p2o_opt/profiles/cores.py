"""The `[cores]` table of a profile: what onnxruntime's CPU kernels can do on the target, and at what cost."""

from typing import Literal

from msgspec import Struct


class Cores(Struct, frozen=True):
    name: str = ""  # of the core that `costs` were measured on
    unit: Literal["instructions", "ns"] = "instructions"  # of `costs`
    fp16_kernels: bool = False  # fp16 is written for the channels-last kernels that onnxruntime has on 64-bit ARM
    some_lack_fp16: bool = False  # those kernels are missing on some of the CPUs, so `auto` leaves fp16 out
    costs: dict[str, tuple[float, ...]] = {}  # for runtime/costs.py; with them, the host's timings choose nothing
    try_passes: tuple[str, ...] = ()  # they pay on some of these CPUs only, so `auto` times them

    @property
    def all_have_fp16(self) -> bool:
        return self.fp16_kernels and not self.some_lack_fp16

"""The `[target]` table of a profile: what a toolchain accepts. contributing/targets.md describes each key."""

from typing import Annotated, Literal

from msgspec import Meta, Struct


class Target(Struct, frozen=True):
    """With no key set, it accepts everything."""

    static_shapes: bool = False
    idle_inputs: bool = True  # whether the model may have an input that nothing reads
    quantized: bool = True  # false where the toolchain does better from a float model, with its own quantizer
    batch_first: bool = False  # every tensor starts with a batch of one, which the toolchain drops
    plain_nms: bool = False  # it takes a detector's NMS as a graph without loops
    plugins: bool = False  # it takes nodes that ONNX does not define, for which the user brings a kernel
    max_opset: int | None = None
    max_rank: Annotated[int, Meta(ge=4)] | None = None
    max_channels: Annotated[int, Meta(gt=0)] | None = None  # of a convolution or a matrix product
    operators: tuple[str, ...] = ()  # none listed: any
    constant_inputs: tuple[str, ...] = ()  # "Conv.W": must be known before the model runs
    workarounds: tuple[str, ...] = ()  # rewrites that keep the toolchain from a fault
    pitfalls: tuple[str, ...] = ()  # forms that it gets wrong, which are decomposed or refused
    attributes: dict[str, tuple[int | float | str | tuple[int, ...], ...]] = {}  # "Resize.mode": the values it takes
    warnings: dict[Literal["nms", "open_sizes"], str] = {}  # for a model that has one of these
    # By operator, with "*" for the others: what its tensors may be, unless they are constants.
    types: dict[str, tuple[str, ...]] = {}
    ranks: dict[str, tuple[int, ...]] = {}

    @property
    def takes_quantized(self) -> bool:
        """Whether --calib should give this target an int8 model."""
        return self.quantized and (not self.operators or "QuantizeLinear" in self.operators)

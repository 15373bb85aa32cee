"""The `[quantize]` table of a profile. docs/profiles.md describes each key."""

from typing import Annotated, Literal

from msgspec import Meta, Struct


class QuantConfig(Struct, frozen=True):
    activations: Literal["uint8", "int8", "uint16"] = "uint8"
    weight_bits: Literal[7, 8] = 8  # 7 keeps x86 without VNNI from saturating
    trained_for_any_cpu: bool = False  # a model that Paddle has quantized gets uint8 and 7, whatever those two say
    per_channel: bool = True
    # What onnxruntime's CPU kernels speed up; every operator; only the inputs of layers, as TensorRT wants; or the
    # convolutions and all between them, for an NPU that has float16 too.
    coverage: Literal["fast", "all", "layers", "convolutions"] = "fast"
    exclude: tuple[str, ...] = ()
    # By name or glob, the last match winning; no search moves these. "float" is float32, or float16 where that pays.
    layers: dict[str, Literal["fp32", "float", "int8"]] = {}
    symmetric: bool = False  # each zero point is the middle of its type, which for int8 is 0
    block_size: Literal[16, 32, 64, 128, 256] = 32  # of int4-weights: the inputs that share a scale
    # Under coverage "fast", what is worth an integer kernel:
    min_channels: int = 9  # of a convolution's input or result; the kernels work on 16 at once
    min_input_channels: int = 4  # in each group, depthwise layers aside; 1 takes in an image's first layer
    min_product_weights: int = 65536  # of a MatMul or Gemm; below it, converting the input costs what the product saves
    channel_multiple: Annotated[int, Meta(ge=1, le=64)] = 16  # channels are padded to this, which the fast kernels need
    integer_gelu: bool = True  # between convolutions, with a clipped sigmoid for its gate; elsewhere with tanh
    # Time for the search, in what integers save on one multiply-add of a dense layer:
    depthwise_saving: Annotated[float, Meta(ge=0)] = 0.2  # on one multiply-add of a depthwise convolution
    conversion_cost: Annotated[float, Meta(ge=0)] = 50.0  # of an element, where float meets integers
    noise_per_time: Annotated[float, Meta(ge=0)] = 8.0  # percent of the noise, which 1% more time must remove

    def __post_init__(self) -> None:
        if self.symmetric and self.coverage == "fast":
            raise ValueError('`symmetric` needs another `coverage` than "fast"')

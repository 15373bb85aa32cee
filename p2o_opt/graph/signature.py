"""A model's inputs and outputs, as users see and set them."""

from collections.abc import Mapping, Sequence

import msgspec
import onnx_ir as ir

from p2o_opt.errors import InputError, nearest

Shapes = Mapping[str, Sequence[int]]  # by input name; -1 leaves a dimension dynamic, or makes it so
_SIZE_INPUTS = ("im_shape", "im_size", "im_info", "scale_factor")
_FREED = "freed"


class Port(msgspec.Struct, frozen=True):
    """An input or an output. A dynamic dimension is None."""

    name: str
    dtype: str
    shape: list[int | None]

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}[{','.join('?' if size is None else str(size) for size in self.shape)}]"


def port(value: ir.Value) -> Port:
    shape = [size if isinstance(size, int) and size >= 0 else None for size in value.shape or ()]
    return Port(value.name or "", "unknown" if value.dtype is None else value.dtype.numpy().name, shape)


def set_input_shapes(inputs: Sequence[ir.Value], shapes: Shapes) -> None:
    """Fix dynamic dimensions, or free fixed ones. A fixed one cannot take another size: weights depend on it."""
    by_name = {value.name or "": value for value in inputs}
    for name, sizes in (_size_inputs(by_name, shapes) | dict(shapes)).items():
        if name not in by_name:
            raise InputError(f"The model has no input {name!r}. {nearest(name, by_name)}")
        old = port(by_name[name])
        valid = all(hasattr(size, "__index__") and (0 < size < 2**31 or size == -1) for size in sizes)
        fits = len(sizes) == len(old.shape) and all(
            was in (None, size) or size == -1 for was, size in zip(old.shape, sizes, strict=True)
        )
        if not (valid and fits):
            raise InputError(
                f"The shape {list(sizes)} does not fit the input {old}. Give {len(old.shape)} sizes that keep its "
                "fixed ones; each is positive, or -1 for a dynamic one."
            )
        by_name[name].shape = ir.Shape([int(n) if n > 0 else f"{name}_dim{axis}" for axis, n in enumerate(sizes)])
        by_name[name].meta[_FREED] = {axis: was for axis, was in enumerate(old.shape) if was and sizes[axis] == -1}


def freed_sizes(value: ir.Value) -> dict[int, int]:
    """By axis, the sizes that an input had before `set_input_shapes` made them dynamic."""
    return value.meta.get(_FREED, {})


def _size_inputs(inputs: Mapping[str, ir.Value], shapes: Shapes) -> dict[str, Sequence[int]]:
    """PaddleDetection's inputs that have a row for each image may declare only one. They are freed with the batch."""
    if not any(len(sizes) and sizes[0] == -1 for sizes in shapes.values()):
        return {}
    declared = {name: port(inputs[name]).shape for name in _SIZE_INPUTS if name in inputs}
    return {name: [-1, shape[1] or -1] for name, shape in declared.items() if len(shape) == 2 and shape[0] == 1}

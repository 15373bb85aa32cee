"""What a lowering works with: a Builder that knows Paddle's variables and the operator at hand."""

from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
import onnx_ir as ir

from p2o_opt.errors import NeedsOpset, Unsupported
from p2o_opt.exporter.arrays import items_of
from p2o_opt.exporter.complex_tensor import REAL_TYPES, Complex, constant_of
from p2o_opt.exporter.program import MALFORMED, Block, Op, Operand, Result, Var, variables
from p2o_opt.exporter.registry import COMPLEX_LOWERINGS, LOWERINGS, Lowering
from p2o_opt.graph.builder import Builder
from p2o_opt.graph.infer import refine
from p2o_opt.graph.query import constant, dims, same_shape
from p2o_opt.graph.sizes import check_size
from p2o_opt.limits import MAX_ATTRIBUTE_SIZE, MAX_LOWERED_NODES

Ints = ir.Value | list[ir.Value]  # Paddle's IntArray: one vector, or a list of scalars
Lowered = ir.Value | Complex | Sequence["Lowered"] | None  # what a lowering has for an operand, or gives for a result
Lod = tuple[ir.Value, ...]  # for each level, the outermost first, an int64 vector of its sequences' lengths
MAX_STORED = 1 << 20  # positions
_SIZES = {  # the attributes from which lowerings build tables
    *("axis", "context_length", "context_start", "frame_length", "groups", "hidden_size", "hop_length", "kernel_size"),
    *("kernel_sizes", "kernels", "last_dim_size", "max_level", "min_level", "n_fft", "out_d", "out_h", "out_w"),
    *("padded_length", "pooled_height", "pooled_width", "power_iters", "strides", "win_size"),
}


@dataclass
class Notes:
    """What lowerings learn beside the graph."""

    inexact: list[str] = field(default_factory=list)  # lowerings that change the meaning
    remarks: list[str] = field(default_factory=list)  # what the user should know, though nothing is amiss
    thresholds: dict[str, float] = field(default_factory=dict)  # largest magnitudes that training saw, by tensor


class OperatorError(Unsupported):
    """A refusal that already names its operator. `opset` is one that would do, if that is all it lacks."""

    def __init__(self, op: Op, reason: str, opset: int | None = None) -> None:
        super().__init__(f"Cannot convert {op.type} ({op.place}): {reason}")
        self.opset = opset


class Context(Builder):
    def __init__(self, opset: int, scope: ChainMap[str, ir.Value | Complex], notes: Notes) -> None:
        super().__init__(opset)
        self.scope, self.notes = scope, notes
        self.lods: ChainMap[str, Lod] = ChainMap()  # by variable
        self._new_lods: dict[str, Lod] = {}  # those that the operator gives its results
        self.op = Op("", [], [])  # the operator being lowered
        self._room = MAX_LOWERED_NODES

    def emit(self, op_type: str, *inputs: Any, outputs: int | None = None, **keywords: Any) -> Any:
        self._room -= outputs or 1
        if self._room < 0:
            raise Unsupported(f"it would take over {MAX_LOWERED_NODES:,} nodes, which is the limit")
        return super().emit(op_type, *inputs, outputs=outputs, **keywords)

    def child(self) -> "Context":
        """A context for a subgraph. It sees these variables, and its writes stay its own."""
        child = Context(self.opset, self.scope.new_child(), self.notes)
        child.lods = self.lods.new_child()
        return child

    def inexact(self, reason: str) -> None:
        """Say that this lowering changes the operator's meaning: a warning, or under `--strict` a refusal."""
        self.notes.inexact.append(f"{self.op.type} ({self.op.place}): {reason}")

    def declared(self, index: int = 0) -> Var:
        """What the program declares for one of the operator's results."""
        result = self.op.outputs[index]
        assert isinstance(result, Var)
        return result

    def ints(self, operand: Ints | None) -> list[int] | None:
        """An operand's integers, or None if it is absent or computed at run time."""
        array = None if operand is None else constant(self.vector(operand))
        return None if array is None else array.tolist()

    def fixed(self, operand: Ints | None, what: str) -> list[int]:
        """An operand's integers, where ONNX needs them before the model runs. An absent operand has none."""
        known = [] if operand is None else self.ints(operand)
        if known is None:
            raise Unsupported(f"its {what} is computed at run time, and ONNX needs a constant")
        return known

    def axis(self, x: ir.Value, axis: int | Ints) -> int:
        """An axis of `x`, given as an attribute or an operand, counted from the front."""
        (number,) = [axis] if isinstance(axis, int) else self.fixed(axis, "axis")
        return number if number >= 0 else number + max(self.rank(x), 1)

    def rank_of_shape(self, vector: ir.Value) -> int:
        """How many sizes a shape holds. Where only the run could tell, it is the rank of the declared result."""
        size = self.size(vector, 0)
        return len(self.declared().shape or ()) if size is None else size

    def indices(self, x: ir.Value, axis: int) -> ir.Value:
        """0, 1, 2 and so on, along one axis of `x`."""
        size = self.size(x, axis)
        if size is not None and size <= MAX_STORED:
            return self.const(np.arange(size))
        result = self.Range(0, self.Squeeze(self.shape(x, axis), axes=[0]), 1)
        refine(result, [(dims(x) or ())[axis]])
        return result

    def expand(self, x: ir.Value, like: ir.Value) -> ir.Value:
        """`x`, which must broadcast to the shape of `like`, in that shape."""
        if same_shape(x, like):
            return x
        result = self.Expand(x, self.shape(like) if dims(like) != () else [])
        refine(result, dims(like))
        return result

    def variable(self, position: int) -> Var:
        """What the program declares for an operand, or for the first in a list."""
        return next(variables(self.op.inputs[position : position + 1]))

    def lod(self, operand: int | Var, required: bool = True) -> Lod:
        """The LoD of a variable, or of the operand at this position."""
        var = operand if isinstance(operand, Var) else self.variable(operand)
        if required and not self.lods.get(var.name):
            raise Unsupported(
                f"it needs the LoD of {var.name!r}, which neither an input's lod_level nor an operator gives it "
                "(a LoD does not pass through a branch or a loop)"
            )
        return self.lods.get(var.name, ())

    def lengths(self, position: int) -> ir.Value:
        """How many rows each of an operand's innermost sequences has."""
        return self.lod(position)[-1]

    def has_lod(self, position: int) -> bool:
        """For operators that work either way. More variables inherit a LoD here than in Paddle, so ask the program."""
        return self.variable(position).lod_level > 0

    def set_lod(self, *levels: ir.Value, result: Result = None) -> None:
        """For the first result, unless another is named. A result that is given none inherits an operand's."""
        for var in variables([result or self.op.outputs[0]]):
            self._new_lods[var.name] = tuple(self.vector(lengths) for lengths in levels)

    def carried(self, var: Var) -> ir.Value | None:
        """What a variable holds, if anything, as it enters or leaves a branch or a loop."""
        value = self.scope.get(var.name)
        if isinstance(value, Complex):
            raise Unsupported(f"{var.name!r} is complex, and only real numbers can enter or leave it")
        return value

    def read(self, operand: Operand) -> Lowered:
        if isinstance(operand, np.ndarray):
            return constant_of(operand)
        if isinstance(operand, list):
            return [self.read(var) for var in operand]
        if operand is None:
            return None
        if operand.name not in self.scope:
            raise Unsupported(f"it reads {operand.name!r}, which no converted operator writes before it")
        return self.scope[operand.name]

    def write(self, result: Result, value: Lowered) -> None:
        if isinstance(result, list) and isinstance(value, Sequence):
            for var, item in zip(result, value, strict=True):
                self.write(var, item)
        elif isinstance(result, Var) and isinstance(value, Complex):
            self.scope[result.name], self.lods[result.name] = value, ()
        elif isinstance(result, Var) and isinstance(value, ir.Value):
            if not items_of(value):
                if result.shape == (1,) and dims(value) == ():  # a scalar of Paddle before 2.5
                    value = cast(ir.Value, self.Unsqueeze(value, axes=[0]))
                if value.dtype == ir.DataType.STRING:
                    raise TypeError("its result is no number")
                value.name = value.name or result.name
                if value.shape is None and result.shape and isinstance(value.type, ir.TensorType):
                    refine(value, [None] * len(result.shape))
            self.scope[result.name], self.lods[result.name] = value, ()

    def lower(self, block: Block) -> None:
        for op in block.ops:
            self.op = op
            try:
                self._lower(op)
            except OperatorError:
                raise
            except NeedsOpset as error:
                raise OperatorError(op, f"{error}. Pass --opset {error.opset} or higher.", error.opset) from error
            except Unsupported as error:
                raise OperatorError(op, f"{error}. {_NEXT_STEP}") from error
            except MemoryError as error:
                raise OperatorError(op, f"it asks for more memory than there is. {_NEXT_STEP}") from error
            except MALFORMED as error:
                reason = f"its operands or attributes are not as Paddle defines them ({error!r:.200})"
                bug = "If Paddle runs this model, the fault is ours: run again with --debug, and report it."
                raise OperatorError(op, f"{reason}. {_NEXT_STEP} {bug}") from error

    def apply(self, lowering: Lowering, operands: Sequence[Lowered]) -> Lowered:
        """Call a lowering with as many operands as it takes, and with those of the attributes that it names."""
        count = len(operands) if lowering.operands is None else lowering.operands
        attrs = {name: value for name, value in self.op.attrs.items() if name in lowering.attributes}
        for name in sorted(_SIZES & attrs.keys()):
            if any(isinstance(size, int) and abs(size) > MAX_ATTRIBUTE_SIZE for size in np.ravel(attrs[name]).tolist()):
                raise Unsupported(f"its {name} is past the limit of {MAX_ATTRIBUTE_SIZE:,}")
        with np.errstate(all="ignore"):  # Paddle overflows in silence too
            return lowering.function(self, *[*operands, *[None] * count][:count], **attrs)

    def _lower(self, op: Op) -> None:
        operands = [self.read(operand) for operand in op.inputs[: LOWERINGS[op.type].operands]]
        first, inherited, self._new_lods = len(self.nodes), self._inherited_lod(op), {}
        self._room = MAX_LOWERED_NODES + 10 * len([*variables([*op.inputs, *op.outputs]), *op.carried])
        results = self.apply(_lowering(op, operands), operands)
        for node in self.nodes[first:]:
            check_size(node.outputs[0])
        for result, value in zip(op.outputs, results if isinstance(results, tuple) else (results,), strict=False):
            self.write(result, value)
        if not op.blocks:
            self.lods.update({var.name: self._new_lods.get(var.name, inherited) for var in variables(op.outputs)})

    def _inherited_lod(self, op: Op) -> Lod:
        """Most operators keep their operand's rows. Where one does not, no valid program asks for the result's LoD."""
        if op.type == "select_input" or any(var.is_array for var in variables([*op.inputs, *op.outputs])):
            return ()
        return next((lod for var in variables(op.inputs) if (lod := self.lods.get(var.name))), ())


def _lowering(op: Op, operands: list[Lowered]) -> Lowering:
    items = [item for operand in operands for item in (operand if isinstance(operand, list) else [operand])]
    if not any(isinstance(item, Complex) for item in items) and op.attrs.get("dtype") not in REAL_TYPES:
        return LOWERINGS[op.type]
    if op.type not in COMPLEX_LOWERINGS:
        raise Unsupported("it converts for real numbers only, and these are complex")
    return COMPLEX_LOWERINGS[op.type]


_NEXT_STEP = "Check --input-shape if you gave one, or cut the model before this operator with --outputs."

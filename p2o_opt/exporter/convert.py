"""A Program to baseline ONNX: operator for operator, with no optimization."""

import itertools
from collections import ChainMap, defaultdict
from collections.abc import Mapping, Sequence

import onnx_ir as ir

from p2o_opt.errors import InputError, Unsupported
from p2o_opt.exporter.amp import half_type, widened_to_float32
from p2o_opt.exporter.arrays import items_of
from p2o_opt.exporter.complex_tensor import REAL_TYPES, Complex, as_pairs, constant_of, from_pairs
from p2o_opt.exporter.context import Context, Lod, Notes, OperatorError
from p2o_opt.exporter.flow import mark_carried
from p2o_opt.exporter.legacy import UNTRANSLATED
from p2o_opt.exporter.program import Program, Var
from p2o_opt.exporter.ranking import spell_out_ranked_sigmoids
from p2o_opt.exporter.registry import LOWERINGS
from p2o_opt.exporter.squeezes import settle_squeezes
from p2o_opt.graph.builder import data_type
from p2o_opt.graph.infer import fresh_dim
from p2o_opt.graph.model import copy_of, new_model
from p2o_opt.graph.query import is_read
from p2o_opt.graph.signature import Shapes, set_input_shapes
from p2o_opt.graph.sizes import check_size
from p2o_opt.profiles.schema import DEFAULT_OPSET

_PAIRS = "is complex: a last axis of size 2 holds its real and imaginary parts."


def convert(program: Program, opset: int | None = None, shapes: Shapes | None = None) -> tuple[ir.Model, Notes]:
    """Without `opset`, the default is raised as far as an operator needs."""
    if missing := unsupported(program):
        lines = "".join(f"\n  {kind}: {_places(places)}" for kind, places in missing.items())
        raise Unsupported(
            f"These Paddle operators are not supported:{lines}\n"
            "Cut the model before them with --outputs (`p2o-opt inspect --tensors` lists the names), or replace them."
        )
    remarks = []
    if half := half_type(program):
        program = widened_to_float32(program)
        remarks.append(f"The program was saved in {half}, and is converted to float32. --precision fp16 halves it.")
    mark_carried(program.main, set())
    attempt = opset or DEFAULT_OPSET
    while True:
        try:
            return _convert(program, attempt, shapes or {}, Notes(list(program.doubts), list(remarks)))
        except OperatorError as error:
            if opset or error.opset is None or error.opset <= attempt:
                raise
            attempt = error.opset


def unsupported(program: Program) -> Mapping[str, list[str]]:
    """The operators that have no lowering, each with its places."""
    missing = defaultdict(list)
    for op in program.main.walk():
        if op.type not in LOWERINGS:
            missing[op.type.removeprefix(UNTRANSLATED)].append(op.place)
    return dict(missing)


def _places(places: Sequence[str]) -> str:
    return places[0] + (f" and {len(places) - 1} more" if len(places) > 1 else "")


def _convert(program: Program, opset: int, shapes: Shapes, notes: Notes) -> tuple[ir.Model, Notes]:
    inputs = [_input(var) for var in program.main.inputs]
    lods = {var.name: _lengths_inputs(var, program.main.inputs) for var in program.main.inputs}
    set_input_shapes([*inputs, *itertools.chain(*lods.values())], shapes)
    for feed in inputs:
        try:
            check_size(feed)
        except Unsupported as error:
            raise Unsupported(f"Too large: {error}. Give a smaller --input-shape; -1 frees a size.") from error
    if opset < 11:  # onnxruntime would take a Slice-10 of a named dimension to keep its size
        for feed in inputs:
            feed.shape = ir.Shape([size if isinstance(size, int) else fresh_dim() for size in feed.shape or ()])
    g = Context(opset, ChainMap(), notes)
    for name, array in program.weights.items():
        g.write(Var(name), constant_of(array))
    for var, feed in zip(program.main.inputs, inputs, strict=True):
        g.scope[var.name], g.lods[var.name] = feed, lods[var.name]
        if var.dtype in REAL_TYPES:
            g.scope[var.name] = from_pairs(g, feed)
            notes.remarks.append(f"The input {var.name!r} {_PAIRS}")
    g.lower(program.main)
    results = [_output(g, name, var) for name, var in zip(program.output_names, program.main.outputs, strict=True)]
    inputs = [value for feed in inputs for value in (feed, *lods[feed.name or ""])]
    graph = ir.Graph(inputs, [], nodes=g.nodes, name="main")
    for name, var, value in zip(program.output_names, program.main.outputs, results, strict=True):
        if value.producer() is None or value.is_graph_output():
            value = copy_of(value, graph)
        if value.shape is None:  # ONNX requires a rank of every output
            value.shape = ir.Shape([None] * len(var.shape or ()))
        value.name = name
        graph.outputs.append(value)
    settled = settle_squeezes(graph, opset)
    notes.inexact = [doubt for doubt in notes.inexact if doubt not in settled]
    model = new_model(graph, opset)
    spell_out_ranked_sigmoids(model)
    for name, levels in lods.items():
        notes.remarks += _keep_needed_lengths(graph, name, levels)
    return model, g.notes


def _input(var: Var) -> ir.Value:
    if var.dtype is None or var.shape is None or var.is_array:
        raise InputError(
            f"The input {var.name!r} is not a plain tensor, so ONNX cannot take it. Export the model again."
        )
    shape = [f"{var.name}_dim{axis}" if size is None else size for axis, size in enumerate(var.shape)]
    if var.dtype in REAL_TYPES:
        shape.append(2)
    kind = data_type(REAL_TYPES.get(var.dtype, var.dtype))
    return ir.Value(name=var.name, type=ir.TensorType(kind), shape=ir.Shape(shape))


def _lengths_inputs(var: Var, others: Sequence[Var]) -> Lod:
    """An input for each level of a LoD: `x_lengths` counts rows, and `x_outer_lengths` counts those sequences."""
    levels = []
    for depth in reversed(range(var.lod_level)):
        name = f"{var.name}_{'outer_' * depth}lengths"
        while any(other.name == name for other in others):
            name += "_"
        levels.append(_input(Var(name, "int64", (None,))))
    return tuple(levels)


def _keep_needed_lengths(graph: ir.Graph, name: str, levels: Lod) -> list[str]:
    """Remove those that nothing reads, and return a remark on the others."""
    for lengths in levels:
        if not is_read(lengths):
            graph.inputs.remove(lengths)
    needed = " and ".join(repr(lengths.name) for lengths in levels if is_read(lengths))
    if not needed:
        return []
    return [
        f"The input {name!r} is a LoD tensor: feed its sequences one after the other, and their lengths as {needed}."
    ]


def _output(g: Context, name: str, var: Var) -> ir.Value:
    value = g.scope.get(var.name)
    if isinstance(value, Complex):
        g.notes.remarks.append(f"The output {name!r} {_PAIRS}")
        return as_pairs(g, value)
    if value is None or not isinstance(value.type, ir.TensorType) or items_of(value):
        raise Unsupported(f"The output {name!r} is not a tensor that ONNX can compute. Choose others with --outputs.")
    return value

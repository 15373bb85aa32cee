"""A Program to baseline ONNX: operator for operator, with no optimization."""

from collections import ChainMap, defaultdict
from collections.abc import Mapping, Sequence

import onnx_ir as ir

from p2o_opt.errors import InputError, Unsupported
from p2o_opt.exporter.arrays import items_of
from p2o_opt.exporter.context import Context, Notes, OperatorError
from p2o_opt.exporter.flow import mark_carried
from p2o_opt.exporter.legacy import UNTRANSLATED
from p2o_opt.exporter.program import Program, Var
from p2o_opt.exporter.ranking import spell_out_ranked_sigmoids
from p2o_opt.exporter.registry import LOWERINGS
from p2o_opt.graph.builder import const, data_type
from p2o_opt.graph.infer import fresh_dim
from p2o_opt.graph.model import copy_of, new_model
from p2o_opt.graph.signature import Shapes, set_input_shapes
from p2o_opt.graph.sizes import check_size
from p2o_opt.profiles.schema import DEFAULT_OPSET


def convert(program: Program, opset: int | None = None, shapes: Shapes | None = None) -> tuple[ir.Model, Notes]:
    """Without `opset`, the default is raised as far as an operator needs."""
    if missing := unsupported(program):
        lines = "".join(f"\n  {kind}: {_places(places)}" for kind, places in missing.items())
        raise Unsupported(
            f"These Paddle operators are not supported:{lines}\n"
            "Cut the model before them with --outputs (`p2o-opt inspect --tensors` lists the names), or replace them."
        )
    mark_carried(program.main, set())
    attempt = opset or DEFAULT_OPSET
    while True:
        try:
            return _convert(program, attempt, shapes or {})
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


def _convert(program: Program, opset: int, shapes: Shapes) -> tuple[ir.Model, Notes]:
    inputs = [_input(var) for var in program.main.inputs]
    set_input_shapes(inputs, shapes)
    for feed in inputs:
        try:
            check_size(feed)
        except Unsupported as error:
            raise Unsupported(f"Too large: {error}. Give a smaller --input-shape; -1 frees a size.") from error
    if opset < 11:  # onnxruntime would take a Slice-10 of a named dimension to keep its size
        for feed in inputs:
            feed.shape = ir.Shape([size if isinstance(size, int) else fresh_dim() for size in feed.shape or ()])
    scope = {name: const(array) for name, array in program.weights.items()}
    for name, weight in scope.items():
        weight.name = name
    scope |= {var.name: value for var, value in zip(program.main.inputs, inputs, strict=True)}
    g = Context(opset, ChainMap(scope), Notes(inexact=list(program.doubts)))
    g.lower(program.main)
    graph = ir.Graph(inputs, [], nodes=g.nodes, name="main")
    for name, var in zip(program.output_names, program.main.outputs, strict=True):
        value = g.scope.get(var.name)
        if not isinstance(value, ir.Value) or not isinstance(value.type, ir.TensorType) or items_of(value):
            raise Unsupported(
                f"The output {name!r} is not a tensor that ONNX can compute. Choose others with --outputs."
            )
        if value.producer() is None or value.is_graph_output():
            value = copy_of(value, graph)
        if value.shape is None:  # ONNX requires a rank of every output
            value.shape = ir.Shape([None] * len(var.shape or ()))
        value.name = name
        graph.outputs.append(value)
    model = new_model(graph, opset)
    spell_out_ranked_sigmoids(model)
    return model, g.notes


def _input(var: Var) -> ir.Value:
    if var.dtype is None or var.shape is None or var.is_array:
        raise InputError(
            f"The input {var.name!r} is not a plain tensor, so ONNX cannot take it. Export the model again."
        )
    shape = [f"{var.name}_dim{axis}" if size is None else size for axis, size in enumerate(var.shape)]
    return ir.Value(name=var.name, type=ir.TensorType(data_type(var.dtype)), shape=ir.Shape(shape))

"""Joining tensors along an axis, and parting them."""

from onnx_ir import Value

from p2o_opt.exporter.context import Context, Ints
from p2o_opt.exporter.program import variables
from p2o_opt.exporter.registry import legacy, lowers
from p2o_opt.graph.query import dims

legacy("concat", "X* AxisTensor|@axis", axis=0)
legacy("stack", "X*", "Y")
legacy("split", "X SectionsTensorList*|@sections AxisTensor|@axis", "Out*", axis=0)
legacy("unbind", "X", "Out*")
legacy("unstack", "X", "Y*")


@lowers("concat")
def concat(g: Context, parts: list[Value], axis: Value) -> Value:
    lods = [g.lod(var, required=False) for var in variables(g.op.inputs[:1])]
    if len(parts) > 1 and all(lods) and g.axis(parts[0], axis) == 0:
        g.set_lod(*(g.Concat(*level, axis=0) for level in zip(*lods, strict=False)))
    parts = [part for part in parts if 0 not in (dims(part) or ())] or parts
    return g.Concat(*parts, axis=g.axis(parts[0], axis)) if len(parts) > 1 else parts[0]


@lowers("stack")
def stack(g: Context, parts: list[Value], *, axis: int = 0) -> Value:
    if len({g.rank(part) for part in parts}) > 1:  # scalars, some of them in the old shape [1]
        parts = [g.Reshape(part, [1] * (len(g.declared().shape or (1,)) - 1)) for part in parts]
    axis %= g.rank(parts[0]) + 1
    parts = [g.Unsqueeze(part, axes=[axis]) for part in parts]
    return g.Concat(*parts, axis=axis) if len(parts) > 1 else parts[0]


@lowers("split")
def split(g: Context, x: Value, sections: Ints | None, axis: Value, *, num: int = 0) -> list[Value]:
    if num > 0 or sections is None:
        return split_with_num(g, x, axis, num=num)
    along, count = g.axis(x, axis), len(list(variables(g.op.outputs)))
    sizes, known = g.vector(sections), g.ints(sections)
    if known is None:
        is_rest = g.cast(g.Less(sizes, 0), "int64")
        sizes = g.Add(sizes, g.Mul(is_rest, g.Sub(g.shape(x, along), g.ReduceSum(sizes))))
    elif -1 in known:
        rest = g.Sub(g.shape(x, along), sum(known) + 1)
        sizes = g.vector([rest if size == -1 else size for size in known])
    if g.opset >= 13 or g.ints(sizes) is not None:
        return g.Split(x, split=sizes, axis=along, outputs=count)
    bounds = [g.vector(0)]
    for index in range(count):
        bounds.append(g.Add(bounds[-1], g.Gather(sizes, [index])))
    return [g.Slice(x, bounds[index], bounds[index + 1], [along]) for index in range(count)]


@lowers("split_with_num")
def split_with_num(g: Context, x: Value, axis: Value, *, num: int) -> list[Value]:
    return _equal_parts(g, x, g.axis(x, axis), num)


@lowers("unbind", "unstack")
def unbind(g: Context, x: Value, *, axis: int = 0) -> list[Value]:
    axis = g.axis(x, axis)
    return [g.Squeeze(part, axes=[axis]) for part in _equal_parts(g, x, axis, len(list(variables(g.op.outputs))))]


def _equal_parts(g: Context, x: Value, axis: int, count: int) -> list[Value]:
    if count == 1:
        return [x]
    return g.Split(x, axis=axis, num_outputs=count if g.opset >= 18 else None, outputs=count)

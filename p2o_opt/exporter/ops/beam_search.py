"""The end of a beam search."""

from onnx_ir import Value

from p2o_opt.exporter.context import Context
from p2o_opt.exporter.registry import legacy, lowers
from p2o_opt.graph.infer import refine
from p2o_opt.graph.nested import loop, parameter
from p2o_opt.graph.query import dims

legacy("gather_tree", "Ids Parents")


@lowers("gather_tree")
def gather_tree(g: Context, ids: Value, parents: Value) -> Value:
    """Follow each beam back from the last step. All three tensors are [step, batch, beam]."""
    last = g.Sub(g.scalar(g.shape(ids, 0), "int64"), 1)
    beams = g.Expand(g.cast(g.indices(ids, 2), parents), g.vector(1, g.shape(ids, [1, 2])))
    body = g.child()
    step, path = parameter(last.type, ()), parameter(beams.type, [None] * 3)
    earlier = body.GatherElements(body.Gather(parents, body.vector(step)), body.Gather(path, [0]), axis=2)
    results = [body.Greater(step, 1), body.Sub(step, 1), body.Concat(earlier, path, axis=0)]
    _, whole = loop(g, g.Greater(last, 0), [last, beams], [step, path], (body, results))
    result = g.GatherElements(ids, whole, axis=2)
    refine(result, dims(ids))
    return result

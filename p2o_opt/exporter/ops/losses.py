"""The loss that models that score their input keep at inference."""

from onnx_ir import Value

from p2o_opt.exporter.context import Context
from p2o_opt.exporter.ops.activations import log_softmax
from p2o_opt.exporter.ops.numeric import places
from p2o_opt.exporter.registry import legacy, lowers

legacy("softmax_with_cross_entropy", "Logits Label", "Softmax Loss", to="cross_entropy_with_softmax")


@lowers("cross_entropy_with_softmax")
def cross_entropy_with_softmax(
    g: Context,
    x: Value,
    label: Value,
    *,
    soft_label: bool = False,
    use_softmax: bool = True,
    ignore_index: int = -100,
    axis: int = -1,
) -> tuple[Value, Value]:
    axis = g.axis(x, axis)
    logs = log_softmax(g, x, axis=axis) if use_softmax else g.Log(x)
    if soft_label:
        terms = g.Mul(logs, label)
    else:
        label = g.cast(label if g.rank(label) == g.rank(x) else g.Unsqueeze(label, axes=[axis]), "int64")
        terms = g.Where(g.And(g.Equal(label, places(g, x, axis)), g.Not(g.Equal(label, ignore_index))), logs, 0)
    return g.Exp(logs) if use_softmax else x, g.Neg(g.ReduceSum(terms, axes=[axis]))

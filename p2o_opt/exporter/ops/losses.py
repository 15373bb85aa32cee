"""The losses that models that score their input keep at inference."""

from onnx_ir import Value

from p2o_opt.errors import Unsupported
from p2o_opt.exporter.context import Context
from p2o_opt.exporter.ops.activations import log_softmax
from p2o_opt.exporter.ops.numeric import broadcast_indices
from p2o_opt.exporter.ops.reductions import reduce
from p2o_opt.exporter.registry import legacy, lowers

legacy("softmax_with_cross_entropy", "Logits Label", "Softmax Loss", to="cross_entropy_with_softmax")
legacy("nll_loss", "X Label Weight", "Out Total_weight")
legacy("bce_loss", "X Label")
legacy("sigmoid_cross_entropy_with_logits", "X Label pos_weight")
legacy("log_loss", "Predicted Labels", "Loss")
legacy("kldiv_loss", "X Target", "Loss")
legacy("huber_loss", "X Y", "Out Residual")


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
        terms = g.Where(
            g.And(g.Equal(label, broadcast_indices(g, x, axis)), g.Not(g.Equal(label, ignore_index))), logs, 0
        )
    return g.Exp(logs) if use_softmax else x, g.Neg(g.ReduceSum(terms, axes=[axis]))


@lowers("nll_loss")
def nll_loss(
    g: Context, logs: Value, label: Value, weight: Value | None, *, ignore_index: int = -100, reduction: str = "mean"
) -> tuple[Value, Value]:
    counts = g.Not(g.Equal(label, ignore_index))
    label = g.Where(counts, label, 0)
    picked = g.Squeeze(g.GatherElements(logs, g.Unsqueeze(label, axes=[1]), axis=1), axes=[1])
    shares = g.cast(counts, logs) if weight is None else g.Where(counts, g.Gather(weight, label), 0)
    losses, total = g.Where(counts, g.Neg(g.Mul(picked, shares)), 0), reduce(g, "ReduceSum", shares)
    if reduction == "none":
        return losses, g.const(0, logs)
    loss = reduce(g, "ReduceSum", losses)
    return g.Div(loss, g.Where(g.Equal(total, 0), 1, total)) if reduction == "mean" else loss, total


def _binary_cross_entropy(g: Context, label: Value, log_yes: Value, log_no: Value) -> Value:
    return g.Sub(g.Mul(g.Sub(label, 1), log_no), g.Mul(label, log_yes))


@lowers("bce_loss")
def bce_loss(g: Context, x: Value, label: Value) -> Value:
    return _binary_cross_entropy(g, label, *(g.Max(g.Log(chance), -100) for chance in (x, g.Sub(1, x))))


@lowers("log_loss")
def log_loss(g: Context, x: Value, label: Value, *, epsilon: float) -> Value:
    return _binary_cross_entropy(g, label, *(g.Log(g.Add(chance, epsilon)) for chance in (x, g.Sub(1, x))))


@lowers("sigmoid_cross_entropy_with_logits")
def sigmoid_cross_entropy(
    g: Context, x: Value, label: Value, pos_weight: Value | None, *, normalize: bool = False, ignore_index: int = -100
) -> Value:
    if pos_weight is not None:
        raise Unsupported("Paddle's versions apply its pos_weight by different formulas")
    counts = g.Not(g.Equal(g.cast(label, "int32"), ignore_index))
    losses = g.Where(counts, g.Sub(g.Softplus(x), g.Mul(x, label)), 0)
    return g.Div(losses, g.Max(reduce(g, "ReduceSum", g.cast(counts, x)), 1)) if normalize else losses


@lowers("kldiv_loss")
def kldiv_loss(g: Context, logs: Value, target: Value, *, reduction: str = "mean", log_target: bool = False) -> Value:
    if log_target:
        losses = g.Mul(g.Exp(target), g.Sub(target, logs))
    else:
        losses = g.Where(g.LessOrEqual(target, 0), 0, g.Mul(target, g.Sub(g.Log(target), logs)))
    if reduction == "none":
        return losses
    loss = reduce(g, "ReduceMean" if reduction == "mean" else "ReduceSum", losses)
    return g.Div(loss, g.scalar(g.shape(logs, 0), logs)) if reduction == "batchmean" else loss


@lowers("huber_loss")
def huber_loss(g: Context, x: Value, label: Value, *, delta: float) -> tuple[Value, Value]:
    residual = g.Sub(label, x)
    size = g.Abs(residual)
    inner = g.Min(size, delta)
    return g.Mul(inner, g.Sub(size, g.Mul(inner, 0.5))), residual

"""Functions of one tensor: mathematics, activations, scale, clip and cast."""

import numpy as np
import paddle
from paddle.nn import functional

from tests.recipes.record import PIR, case, floats, ints, raw, weight

CLOSE = {"atol": 2e-6, "rtol": 2e-5}
SPREAD = np.array([-100, -25, -6, -3, -1.5, -0.5, -1e-6, 0, 1e-6, 0.3, 0.5, 1, 3, 6.5, 25, 100], "float32")


def _mathematics(x):
    """`x` lies between -1 and 1."""
    anywhere = "abs sign floor ceil trunc square exp expm1 erf reciprocal log1p sin cos tan asin acos atan sinh cosh"
    return [
        *(getattr(paddle, name)(x) for name in f"{anywhere} tanh asinh atanh".split()),
        *(getattr(paddle, name)(x + 2) for name in ["sqrt", "rsqrt", "log", "log2", "log10", "acosh"]),
        paddle.logit(x, 0.1),
        paddle.logit(x),
        paddle.pow(x, 3),
        paddle.pow(x + 1, -0.5),
    ]


@case(x=floats(2, 5, low=-1, high=1), rules=CLOSE)
def mathematics(x):
    return _mathematics(x)


@case(x=floats(6, low=-1, high=1, dtype="float64"), only="pir", rules=CLOSE)
def mathematics_of_doubles(x):
    return _mathematics(x)


@case(x=np.array([1e-9, -3e-7, 9e-5, 2e-4, -0.004], "float32"), rules={"atol": 0, "rtol": 1e-3})
def near_zero(x):
    return [paddle.log1p(x), paddle.expm1(x)]


@case(x=np.float32(2) ** np.arange(-20, 40, dtype="float32"), tens=np.float32([10**n for n in range(10)]))
def whole_logarithms(x, tens):
    return [paddle.floor(paddle.log2(x)), paddle.floor(paddle.log10(tens))]


@case(
    x=np.array([0.5, 1.5, 2.5, -0.5, -1.5, -2.5, 0.49999997, -0.49999997, 2.51, 8388609, 125, -np.inf], "float32"),
    rules={"atol": 0, "rtol": 2e-8},
)
def rounding(x):
    return [paddle.round(x), *([paddle.round(x, 1), paddle.round(x, -1)] if PIR else [])]


@case(x=ints(2, 4, low=1), only="pir")
def functions_of_integers(x):
    names = ["sqrt", "exp", "log", "sin", "floor", "round", "trunc", "square", "sign", "abs", "reciprocal", "log2"]
    return [getattr(paddle, name)(x) for name in names]


def _activations(x):
    plain = "relu relu6 sigmoid log_sigmoid silu swish gelu selu softplus softsign mish hardswish hardsigmoid"
    return [
        *(getattr(functional, name)(x) for name in f"{plain} tanhshrink hardshrink softshrink leaky_relu".split()),
        functional.gelu(x, True),
        functional.elu(x, 0.4),
        functional.celu(x, 1.7),
        functional.celu(x.clip(-6, 6), -1.7),
        functional.selu(x, 1.5, 2.5),
        functional.leaky_relu(x, 2.5),
        functional.hardsigmoid(x, 0.3, 0.4),
        functional.hardtanh(x, -2, 0.7),
        functional.softplus(x, 2, 3),
        functional.softplus(x, -0.5),
        functional.thresholded_relu(x, 0.5),
        *([functional.rrelu(x, 0.1, 0.3, training=False)] if PIR else []),
        paddle.stanh(x, 0.5, 2.0),
    ]


@case(x=SPREAD, rules=CLOSE)
def activations(x):
    return _activations(x)


@case(x=SPREAD.astype("float64"), only="pir", rules=CLOSE)
def activations_of_doubles(x):
    return _activations(x)


@case(x=floats(2, 6), y=floats(2, 6, seed=1), only="pir")
def newer_activations(x, y):
    gated = paddle._C_ops.swiglu
    return [gated(x, y), gated(x, None), functional.thresholded_relu(x, 0.5, -3.0), paddle._C_ops.mish(x, 1.0)]


@case(x=SPREAD, only="legacy", rules=CLOSE)
def older_activations(x):
    defaults = ["leaky_relu", "hard_sigmoid", "brelu", "stanh", "softshrink", "elu", "thresholded_relu"]
    return [*(raw(name, {"X": x}) for name in defaults), raw("soft_relu", {"X": x}, threshold=4.0)]


@case(x=[floats(2, 4, 3, 2), floats(1, 4, 3, 2)], s=floats())
def along_axes(x, s):
    slopes = weight(floats(4))
    element = weight(floats(1, 4, 3, 2, seed=1))
    return [
        *(function(x, axis) for function in (functional.softmax, functional.log_softmax) for axis in (0, 1, -2, -1)),
        functional.softmax(s),
        functional.log_softmax(s),
        functional.maxout(x, 2),
        functional.maxout(x, 2, axis=-1),
        functional.prelu(x, slopes),
        functional.prelu(x[:, :, 0, 0], slopes),
        functional.prelu(x, weight(floats(2)), "NHWC"),
        functional.prelu(s, weight(floats(1))),
        paddle._C_ops.prelu(x, element, "NCHW", "element")
        if PIR
        else raw("prelu", {"X": x, "Alpha": element}, mode="element"),
    ]


@case(x=floats(2, 4), n=ints(2, 4), factor=np.float32([2.5]), low=np.float32([-0.5]), s=floats())
def scale_and_clip(x, n, factor, low, s):
    return [
        paddle.scale(x, 1.0, 0.0),
        paddle.scale(x, factor, 1.0, bias_after_scale=False),
        paddle.scale(s, factor, 1.0),
        paddle.scale(n, 2.5, -1.5),
        paddle.scale(n.astype("int32"), 3, 2, bias_after_scale=False),
        paddle.scale(x.astype("float64"), 0.1, 0.2),
        paddle.increment(paddle.assign(factor), 2.0),
        paddle.clip(x, low, factor),
        paddle.clip(s, low),
        paddle.clip(x, max=0.5),
        paddle.clip(x.astype("float64"), -1, 1),
        paddle.clip(n, min=-2),
        paddle.clip(n, max=3),
        paddle.clip(n.astype("int32"), max=3),
        paddle.clip(n.astype("int32"), min=-2),
        functional.label_smooth(x, epsilon=0.2),
        functional.label_smooth(x, x[:1], 0.2),
    ]


@case(x=np.float32([0, 0.4, -0.6, 1.9, -7.5, 100.2]), n=np.array([0, 1, -1, 255, 256, 2**33]))
def casts(x, n):
    kinds = ["bool", "int8", "int16", "int32", "float16", "float64"]
    return [*(v.astype(kind) for v in (x, n) for kind in kinds), n.astype("uint8"), x.astype("bool").astype("float32")]


@case(x=floats(3, 4, 2), label=np.array([0, 3, -100, 1, 2, 2]).reshape(3, 1, 2), soft=floats(3, 4, 2, low=0, high=1))
def cross_entropy(x, label, soft):
    return [
        *functional.softmax_with_cross_entropy(x, label, axis=1, return_softmax=True),
        functional.softmax_with_cross_entropy(x, soft, soft_label=True),
    ]


@case(x=np.float32([-np.inf, -20.5, -3, -0.7, -1e-8, 1e-8, 0.3, 1, 1.46, 2, 9.5, 1e30]), rules=CLOSE)
def gamma_functions(x):
    finite = x[1:].astype("float64")
    return [paddle.lgamma(x), paddle.digamma(x[1:]), paddle.lgamma(finite), paddle.digamma(finite)]


@case(x=floats(5, dtype="float64"))
def relu_before_clip(x):
    return functional.relu(x).clip(-1, 1)


@case(x=np.float32([np.nan, 0.5, 1, 2]))
def threshold_of_nan(x):
    return [functional.thresholded_relu(x), paddle.conj(x)]


@case(x=floats(3, 4), p=np.float32([[0, 1, 0.2, 0.9]] * 3), q=np.float32([[1, 0, 0.5, 0], [0, 1, 1, 0.3], [0.1] * 4]))
def losses(x, p, q):
    ignoring = {"normalize": True, "ignore_index": 1}
    return [
        functional.binary_cross_entropy(p, q, reduction="none"),
        functional.binary_cross_entropy_with_logits(x * 40, q, reduction="none"),
        functional.log_loss(p[:, 2:3], q[:, :1]),
        functional.kl_div(x, q, "none"),
        functional.smooth_l1_loss(x, q, "none", 0.5),
        *(
            [
                paddle._C_ops.sigmoid_cross_entropy_with_logits(x, q, None, *ignoring.values()),
                paddle._C_ops.kldiv_loss(x, q, "batchmean", True),
            ]
            if PIR
            else [
                raw("sigmoid_cross_entropy_with_logits", {"X": x, "Label": q}, **ignoring),
                raw("kldiv_loss", {"X": x, "Target": q}, {"Loss": "float32"}, reduction="mean"),
            ]
        ),
    ]


@case(x=floats(3, 4), label=[np.array([3, -100, 1]), np.array([-100] * 3)], shares=floats(4, low=0, high=2))
def likelihoods(x, label, shares):
    return [functional.nll_loss(x, label, w, reduction=way) for w in (None, shares) for way in ("none", "mean", "sum")]

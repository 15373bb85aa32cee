"""Which task a model has."""

import onnx
import onnx_ir as ir
import pytest

from p2o_opt.data.config import Config
from p2o_opt.errors import InputError
from p2o_opt.tasks import detect_task

IMAGE, TOKENS = "float[N,3,H,W] x", "int64[N,T] x"


def model(inputs, outputs, nodes):
    text = f'<ir_version: 8, opset_import: ["" : 17]> g ({inputs}) => ({outputs}) <float[1] w = {{1}}> {{ {nodes} }}'
    return ir.from_proto(onnx.parser.parse_model(text))


@pytest.mark.parametrize(
    ("name", "inputs", "outputs", "nodes"),
    [
        ("classification", IMAGE, "float[N,7] y", "a = MatMul(x, w)  b = Softmax(a)  y = Identity(b)"),
        ("classification", IMAGE, "float[N,1000] y", "y = MatMul(x, w)"),
        ("classification", TOKENS, "float[N,2] logits", "logits = MatMul(x, w)"),
        ("text_recognition", IMAGE, "float[N,T,90] y", "a = MatMul(x, w)  b = Add(w, a)  y = Softmax(b)"),
        ("text_detection", IMAGE, "float[N,C,H,W] y", "a = ConvTranspose(x, w)  b = Add(a, w)  y = Sigmoid(b)"),
        ("text_detection", IMAGE, "float[N,1,H,W] y", "a = Conv(x, w)  b = Sigmoid(a)  y = DepthToSpace(b)"),
        (
            "text_detection",
            IMAGE,
            "float[N,1,H,W] y",
            "a = ConvTranspose(x, w)  b = Sigmoid(a)  c = Conv(b, w)  d = Sigmoid(c)  e = Add(b, d)  y = Mul(e, w)",
        ),
        ("segmentation", IMAGE, "float[N,1,H,W] y", "a = Conv(x, w)  y = Sigmoid(a)"),
        ("segmentation", IMAGE, "float[N,19,H,W] y", "a = Conv(x, w)  y = Resize(a, w, w)"),
        ("segmentation", IMAGE, "float[N,2,H,W] y", "a = Conv(x, w)  y = Softmax(a)"),
        ("segmentation", IMAGE, "int32[N,H,W] y", "a = Conv(x, w)  b = ArgMax(a)  y = Cast<to=6>(b)"),
        ("detection", IMAGE, "float[M,6] y, int32[N] n", "a = NonMaxSuppression(x, x)  y = Gather(x, a)  n = Shape(a)"),
        ("detection", IMAGE, "float[N,90,4] y, float[N,3,90] s", "y = Conv(x, w)  s = Sigmoid(y)"),
        ("embedding", TOKENS, "float[N,T,384] y", "a = MatMul(x, w)  y = LayerNormalization(a, w)"),
        # Near misses: a face's vector, six regressed values, a picture, another toolkit's rows, a second head.
        (None, IMAGE, "float[N,512] y", "a = Softmax(x)  y = MatMul(a, w)"),
        (None, IMAGE, "float[N,6] y", "y = MatMul(x, w)"),
        (None, IMAGE, "float[N,3,H,W] y", "a = Conv(x, w)  y = Sigmoid(a)"),
        (None, IMAGE, "float[M,7] y", "a = NonMaxSuppression(x, x)  y = Gather(x, a)"),
        (None, IMAGE, "float[N,T,30] y, float[N,T,8] b", "b = MatMul(x, w)  y = Softmax(b)"),
        (None, TOKENS, "float[N,T,9] y", "a = MatMul(x, w)  y = Softmax(a)"),
    ],
)
def test_the_ending_tells_the_task(name, inputs, outputs, nodes):
    task = detect_task(model(inputs, outputs, nodes), Config())
    assert (task.name, task.known) == (name or "embedding", name is not None)


def test_the_user_goes_before_the_yaml_and_the_yaml_before_the_graph():
    heatmap = model(IMAGE, "float[N,1,H,W] y", "a = Conv(x, w)  y = Sigmoid(a)")
    config = Config(task="text_detection", task_parameters={"thresh": 0.2})
    task = detect_task(heatmap, config)
    assert (task.name, task.parameters) == ("text_detection", {"thresh": 0.2})
    assert detect_task(heatmap, config, "segmentation").name == "segmentation"


def test_a_task_that_cannot_read_the_outputs():
    features = model(IMAGE, "float[N,64,H,W] y", "y = Conv(x, w)")
    assert not detect_task(features, Config(task="detection")).known
    with pytest.raises(InputError, match=r"reads rows .* gives y: float32\[\?,64,\?,\?\]"):
        detect_task(features, Config(), "detection")
    with pytest.raises(InputError, match="Did you mean 'segmentation'"):
        detect_task(features, Config(), "segment")

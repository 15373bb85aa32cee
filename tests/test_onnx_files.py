"""ONNX files from other tools: old opsets, plugins, a fixed batch, and inputs unlike the synthetic ones."""

import numpy as np
import onnx
import pytest

import p2o_opt
from p2o_opt.data.synthetic import verification_feeds
from p2o_opt.graph.load import load_onnx
from p2o_opt.optimize.catalog import PASSES
from tests.support import session

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape).astype("float32")


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Writes in.onnx from text. Python's floats become float32, and its integers int64."""
    monkeypatch.chdir(tmp_path)

    def write(text, opset=17, **constants):
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}, "vendor": 1]> g {text}')
        for name, value in constants.items():
            array = np.asarray(value)
            array = array.astype("float32") if array.dtype.kind == "f" else array
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        onnx.save(model, "in.onnx")
        return tmp_path / "in.onnx"

    return write


def export(**options):
    return p2o_opt.export("in.onnx", "out.onnx", **options)


def run(name, **feed):
    return session(name).run(None, feed)[0]


def assert_same(rtol=1e-4, atol=1e-5, **feed):
    np.testing.assert_allclose(run("out.onnx", **feed), run("in.onnx", **feed), rtol, atol, strict=True)


def operators():
    return [node.op_type for node in onnx.load("out.onnx").graph.node]


# Old opsets


@pytest.mark.parametrize("opset", [None, 10])
def test_an_old_slice_still_cuts(files, opset):
    files(
        "(float[N,T] x) => (float[?,?] y) { r = Relu(x) t = Slice(r, a, b, c) y = Tanh(t) }", 10, a=[0], b=[512], c=[1]
    )
    export(opset=opset)
    assert run("out.onnx", x=normal(1, 700)).shape == (1, 512)


def test_an_old_if_keeps_both_branches(files):
    branches = (
        "then_branch = t () => (float[?,?] p) { p = Slice<starts=[0], ends=[40], axes=[1]>(x) }, "
        "else_branch = e () => (float[?,?] q) { q = Neg(x) }"
    )
    body = f"s = ReduceSum<keepdims=0>(x) c = Greater(s, zero) i = If<{branches}>(c) n = Shape(i) y = Reshape(i, n)"
    files(f"(float[N,T] x) => (float[?,?] y) {{ {body} }}", 9, zero=0.0)
    export()
    for sign in (1, -1):
        assert_same(x=np.full((2, 50), sign, "float32"))


@pytest.mark.parametrize(
    ("opset", "node", "profile"),
    [
        (10, "Clip<min=0.0, max=0.5>(x)", "rknn"),
        (9, 'Pad<mode="reflect", pads=[0,0,1,1,0,0,1,1], value=0.0>(x)', "cpu"),
    ],
)
def test_old_operators_reach_a_new_opset(files, opset, node, profile):
    files(f"(float[1,3,8,8] x) => (float[?,?,?,?] y) {{ y = {node} }}", opset)
    assert export(profile=profile).opset > 10
    assert_same(x=normal(1, 3, 8, 8))


def test_an_opset_that_onnxruntime_lacks(files):
    files("(float[2,3] x) => (float[2,3] y) { y = Add<broadcast=1>(x, b) }", 6, b=[1.0, 2, 3])
    export()
    assert run("out.onnx", x=np.zeros((2, 3), "float32")).tolist() == [[1, 2, 3]] * 2


@pytest.mark.parametrize(
    ("opset", "body", "advice"),
    [
        (10, "y = Resize(x, s)", "Pass --opset 10"),  # the converter changes which pixel is nearest
        (9, "d = Cast<to=11>(x) p = Pad<pads=[0,0,1,1,0,0,1,1], value=2.0>(d) y = Cast<to=1>(p)", "Use no --opset"),
    ],
)
def test_the_opset_stays_where_the_converter_goes_wrong(files, opset, body, advice):
    files(f"(float[1,3,9,9] x) => (float[?,?,?,?] y) {{ {body} }}", opset, s=[1, 1, 0.7, 0.7])
    report = export()
    assert report.opset == opset and f"keeps opset {opset}" in report.warnings[0]
    assert_same(x=normal(1, 3, 9, 9))
    with pytest.raises(p2o_opt.Error, match=advice):
        export(opset=17)


def test_the_newest_opset_of_onnx_is_lowered_to_that_of_onnxruntime(files):
    newest = onnx.defs.onnx_opset_version()
    files("(float[2] x) => (float[2] y) { y = Add(x, b) }", newest, b=[1.0, 2])
    report = export()
    assert run("out.onnx", x=np.ones(2, "float32")).tolist() == [2, 3]
    assert (report.opset < newest) == any("lowered" in line for line in report.warnings)


def test_a_range_of_vectors_survives_folding(files):
    body = "n = Shape<start=1>(x) r = Range(zero, n, one) f = Cast<to=1>(r) y = Add(x, f)"
    files(f"(float[N,3] x) => (float[N,3] y) {{ {body} }}", zero=0, one=1)
    export()
    assert run("out.onnx", x=np.zeros((1, 3), "float32")).tolist() == [[0, 1, 2]]


def test_bfloat16_constants_print_nothing(files, capfd):
    files("(float[2,4] x) => (float[2,4] y) { b = Cast<to=16>(w) c = Cast<to=1>(b) y = Add(x, c) }", w=normal(4))
    export()
    assert capfd.readouterr() == ("", "")


# Synthetic inputs


def made_up_for(path):
    return verification_feeds(load_onnx(path), lambda feed: session(path).run(None, feed))


def test_made_up_sizes_are_on_both_sides_of_slices_and_comparisons(files):
    body = "t = Slice(x, a, b, c) n = Shape<start=1>(x) e = Equal(n, k) f = Cast<to=1>(e) y = Add(t, f)"
    path = files(f"(float[N,T] x) => (float[?,?] y) {{ {body} }}", a=[0], b=[512], c=[1], k=[5])
    assert {4, 5, 513} <= {feed["x"].shape[1] for feed in made_up_for(path)}


def test_made_up_sizes_allow_for_strides(files):
    body = "p = MaxPool<kernel_shape=[4,4], strides=[4,4]>(x) y = Slice(p, a, b, c)"
    path = files(f"(float[1,3,H,W] x) => (float[?,?,?,?] y) {{ {body} }}", a=[0], b=[100], c=[3])
    assert max(feed["x"].shape[3] for feed in made_up_for(path)) == 404


def test_made_up_values_have_zeros_ones_and_empty_rows(files):
    feeds = made_up_for(files("(float[4,8] x, float[4,8] m) => (float[4,8] y) { y = Mul(x, m) }"))
    assert any((feed["x"] == 1).any() and not feed["x"][0].any() and feed["x"][1:].any() for feed in feeds)
    assert any((feed["m"] == 1).all() for feed in feeds)


def test_a_made_up_step_is_never_zero(files):
    """onnxruntime would divide by it, and take the process down."""
    path = files(
        "(float[1,32,1] x, int64 step, int64[1] size) => (float[?,?,?,?] y) { y = STFT(x, step, w) }", w=normal(8)
    )
    feeds = verification_feeds(load_onnx(path), lambda feed: None)
    assert all(feed["step"] > 0 and feed["size"] > 0 for feed in feeds) and any((f["x"] == 0).any() for f in feeds)


def test_verification_catches_a_pass_that_drops_a_long_slice(files, monkeypatch):
    files("(float[N,T] x) => (float[?,?] y) { t = Slice(x, a, b, c) y = Tanh(t) }", a=[0], b=[512], c=[1])
    monkeypatch.setattr(PASSES["drop_noops"], "rules", [(("Slice",), lambda g, node: node.inputs[0])])
    with pytest.raises(p2o_opt.Error, match="--disable drop_noops"):
        export()


# Small constants


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("a = Sub(x, one) b = Mul(a, far) y = Add(b, quarter)", 0.25),
        ("a = Sub(one, x) y = Add(a, tiny)", 1e-9),
        ("a = Sub(x, one) b = Mul(a, far) c = MatMul(b, eye) y = Add(c, quarter)", 0.25),
        ("a = Sub(x, one) y = Gemm(a, eye, tinies)", 1e-9),
        ("a = Gemm(x, eye, minus) b = Add(a, tiny) y = Relu(b)", 1e-9),
        ("a = Gemm(x, eye, minus) y = Gemm(a, eye, tinies)", 1e-9),
    ],
)
def test_a_fold_keeps_the_constant_that_is_left_when_the_rest_cancels(files, body, left):
    numbers = {"one": 1.0, "far": 1e9, "quarter": 0.25, "tiny": 1e-9, "tinies": [1e-9] * 4, "minus": [-1.0] * 4}
    files(f"(float[N,4] x) => (float[N,4] y) {{ {body} }}", eye=np.eye(4), **numbers)
    export()
    np.testing.assert_allclose(run("out.onnx", x=np.ones((2, 4), "float32")), left, rtol=1e-5)


# Plugins


@pytest.mark.parametrize("name", ["vendor.Warp", "Warp_TRT"])
def test_a_plugin_is_kept_and_both_sides_are_optimized(files, name):
    body = (
        f"a = Conv(x, w) b = BatchNormalization(a, s, z, z, s) p = {name}<groups=2>(b, z) "
        "c = Conv(p, w) y = BatchNormalization(c, s, z, z, s) n = Shape(x) side = Reshape(b, n)"
    )
    head = "(float[N,4,8,8] x) => (float[N,4,8,8] y, float[N,4,8,8] side)"
    files(f"{head} {{ {body} }}", 13, w=normal(4, 4, 1, 1), s=[1.0, 2, 3, 4], z=normal(4))
    report = export()
    assert (
        operators() == ["Conv", name.rpartition(".")[2], "Conv", *operators()[3:]]
        and "BatchNormalization" not in operators()
    )
    assert onnx.load("out.onnx").graph.node[1].attribute[0].i == 2
    assert report.verification.samples and any(name in line and "['y']" in line for line in report.warnings)
    with pytest.raises(p2o_opt.Error, match="cannot run Warp"):
        export(precision="fp16")


def test_what_a_plugin_reads_is_verified(files, monkeypatch):
    files("(float[2,4] x) => (float[2,7] y) { a = Relu(x) y = vendor.Warp(a) }", 11)
    assert export().outputs[0].shape == [2, 7]
    monkeypatch.setattr(PASSES["drop_noops"], "rules", [(("Relu",), lambda g, node: node.inputs[0])])
    with pytest.raises(p2o_opt.Error, match="input 0 of y"):
        export()


# A freed batch

WEIGHTS = {"w": normal(4, 4, 1, 1), "rnn": normal(1, 8, 6), "state": normal(1, 8, 2), "token": normal(1, 1, 6)}


@pytest.mark.parametrize(
    ("body", "rank", "constants"),
    [
        (
            "b = Reshape(a, s) c = Transpose<perm=[0,2,1,3,4]>(b) y = Reshape(c, t)",
            4,
            {"s": [1, 2, 2, 6, 6], "t": [1, 4, 6, 6]},
        ),
        ("b = Reshape(a, s) y = Concat<axis=1>(token, b, b)", 3, {"s": [1, -1, 6]}),
        ("b = Reshape(a, s) c = MatMul(b, b) y = Reshape(c, t)", 2, {"s": [4, 6, 6], "t": [1, 144]}),
        ('y = Resize(a, "", "", s)', 4, {"s": [1, 4, 9, 9]}),
        (
            "b = Reshape(a, s) c = Transpose<perm=[1,0,2]>(b) d = Reshape(c, t) e = Tanh(d) f = Reshape(e, u) "
            'o, h = LSTM<hidden_size=2>(f, rnn, state, "", "", zero, zero) y = Reshape(h, v)',
            2,
            {"s": [1, 24, 6], "t": [24, 6], "u": [24, 1, 6], "v": [1, 2], "zero": np.zeros((1, 1, 2))},
        ),
    ],
    ids=["shuffle", "rows", "heads", "resize", "time_major"],
)
def test_a_freed_batch_gives_what_its_samples_give(files, body, rank, constants):
    files(
        f"(float[1,4,6,6] x) => (float[{','.join('?' * rank)}] y) {{ a = Conv(x, w) {body} }}", **WEIGHTS, **constants
    )
    assert not export(input_shapes={"x": (-1, 4, 6, 6)}).warnings
    x = normal(5, 4, 6, 6)
    want = np.concatenate([run("in.onnx", x=sample[None]) for sample in x])
    np.testing.assert_allclose(run("out.onnx", x=x), want, atol=1e-4, strict=True)


@pytest.mark.parametrize("opset", [7, 9, 10])
def test_the_batch_of_an_old_file_is_freed(files, opset):
    files("(float[1,4,6] x) => (float[?,?,?] y) { a = Reshape(x, s) y = Relu(a) }", opset, s=[1, -1, 3])
    export(input_shapes={"x": (-1, 4, 6)})
    x = normal(3, 4, 6)
    np.testing.assert_array_equal(run("out.onnx", x=x), np.maximum(x, 0).reshape(3, 8, 3), strict=True)


@pytest.mark.parametrize(
    ("body", "node"),
    [
        ("b = Squeeze(x, zero) y = Unsqueeze(b, zero)", "Squeeze -> 'b'"),
        ("b = Slice(x, zero, one, zero) y = Relu(b)", "Slice -> 'b'"),
        ("m = ReduceMean(x) y = Sub(x, m)", "ReduceMean -> 'm'"),
        ("b = Softmax<axis=0>(x) y = Add(b, x)", "Softmax -> 'b'"),
    ],
)
def test_a_batch_that_cannot_be_freed_is_refused_at_its_node(files, body, node):
    files(f"(float[1,4] x) => (float[1,4] y) {{ {body} }}", zero=[0], one=[1])
    with pytest.raises(p2o_opt.Error, match=f"batch cannot be freed.*{node}"):
        export(input_shapes={"x": (-1, 4)})


def test_a_detectors_scale_factor_is_freed_with_its_image(files):
    body = "r = Reshape(image, rows) s = Reshape(scale_factor, pair) y = Div(r, s)"
    head = "(float[1,3,4,4] image, float[1,2] scale_factor) => (float[?,?,?] y)"
    files(f"{head} {{ {body} }}", rows=[1, -1, 2], pair=[1, 1, 2])
    export(input_shapes={"image": (-1, 3, 4, 4)})
    image, factors = normal(2, 3, 4, 4), np.float32([[1, 2], [4, 8]])
    np.testing.assert_allclose(
        run("out.onnx", image=image, scale_factor=factors), image.reshape(2, -1, 2) / factors[:, None]
    )


def test_a_freed_size_that_stays_fixed_inside_is_refused(files):
    files("(float[1,4] x) => (float[2,2] y) { y = Reshape(x, s) }", s=[2, 2])
    with pytest.raises(p2o_opt.Error, match="fixed inside the model"):
        export(input_shapes={"x": (1, -1)})


def test_a_freed_length_may_only_shrink(files):
    """As that of a model with a table of positions."""
    body = "n = Shape<start=1>(x) p = Slice(table, zero, n) y = Add(x, p)"
    files(f"(float[1,8] x) => (float[1,?] y) {{ {body} }}", table=normal(8), zero=[0])
    assert export(input_shapes={"x": (1, -1)}).inputs[0].shape == [1, None]


# Any graph, at any opset


def random_steps(random, opset):
    """Nodes from `v0` to `v6`, each [N, ?]. The sizes in them are beyond those of the ordinary synthetic inputs."""
    constants = {"axis": [1], "one": 1.0, "far": 1e4, "tiny": 1e-7, "flat": [0, -1], "zero": 0.0}
    lines = []

    def node(op_type, x, since, **arguments):
        """The arguments are attributes before the opset `since`, and then inputs."""
        if opset < since:
            return f"{op_type}<{', '.join(f'{key}={value}' for key, value in arguments.items())}>({x})"
        names = [f"c{len(constants) + index}" for index in range(len(arguments))]
        constants.update(zip(names, arguments.values(), strict=True))
        return f"{op_type}({x}, {', '.join(names)})"

    def by_width(x):
        constants[f"{x}_limit"] = float(random.integers(20, 300))
        then, otherwise = (f"() => (float[?,?] {x}_{n}) {{ {x}_{n} = {steps[random.integers(8)](x)} }}" for n in "ab")
        lines.append(f"{x}_n = Gather({x}_shape, axis) {x}_f = Cast<to=1>({x}_n) {x}_wide = Greater({x}_f, {x}_limit)")
        return f"If<then_branch = a {then}, else_branch = b {otherwise}>({x}_wide)"

    steps = [
        lambda x: node("Slice", x, 10, starts=[0], ends=[int(random.integers(20, 300))], axes=[1]),
        lambda x: node("Slice", x, 10, starts=[-int(random.integers(20, 300))], ends=[2**31], axes=[1]),
        lambda x: node("Pad", x, 11, pads=[0, 1, 0, int(random.integers(3))]),
        lambda x: node("Clip", x, 11, min=0.0, max=float(random.choice([1, 6]))),
        lambda x: f"Concat<axis=1>({x}, v0)",
        lambda x: f"Reshape({x}, flat)",
        lambda x: f"Reshape({x}, {x}_shape)",
        lambda x: f"Expand({x}, {x}_shape)",
        lambda x: f"Sub(one, {x})",
        lambda x: f"Add({x}, tiny)",
        lambda x: f"Mul({x}, one)",
        lambda x: f"Softmax<axis=1>({x})",
        lambda x: f"Relu({x})",
        by_width,
        by_width,
    ]
    for n in range(6):
        lines.append(f"v{n}_shape = Shape(v{n})")
        lines.append(f"v{n + 1} = {steps[random.integers(len(steps))](f'v{n}')}")
    return " ".join(lines), constants


@pytest.mark.parametrize("seed", range(16))
def test_a_random_graph_agrees_on_sizes_and_values_that_verification_did_not_use(files, seed):
    random, opset = np.random.default_rng(seed), [8, 9, 10, 10, 11, 13, 17, 21][seed % 8]
    body, constants = random_steps(random, opset)
    files(f"(float[?,?] v0) => (float[?,?] v6) {{ {body} }}", opset, **constants)
    export(opset=10 if seed % 8 == 3 else None)
    for shape in [(1, 1), (3, 37), (5, 700)]:
        assert_same(atol=1e-6, v0=3 * normal(*shape))
        assert_same(atol=1e-10, v0=random.integers(0, 2, shape).astype("float32"))

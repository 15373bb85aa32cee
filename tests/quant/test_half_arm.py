"""Float16 for ARM's kernels. The float32 model is the reference, for the host's simulation and for the emulator."""

import subprocess
from collections import Counter

import numpy as np
import onnx_ir as ir
import pytest

import p2o_opt
from p2o_opt.data.samples import Sample
from p2o_opt.errors import Unsupported
from p2o_opt.graph.fp16_kernels import is_fused_conv, needs_fp16_cores, simulated
from p2o_opt.graph.load import load_onnx
from p2o_opt.graph.model import census, opset_of
from p2o_opt.optimize.schedule import Schedule
from p2o_opt.profiles import load_profile
from p2o_opt.quant.fp16.arm import to_arm_half
from p2o_opt.runtime.costs import kernels
from p2o_opt.runtime.releases import oldest_release
from tests.boards import ARM_PYTHON, needs_arm
from tests.graphs import IMAGE, build, feed_for, operators, random_graph, saved
from tests.support import session

TOKENS = ("N", "T", 32)


def block(g, x):
    y = g.HardSwish(g.bias(g.conv(x, 24)))
    y = g.Clip(g.bias(g.conv(y, 24, 5, groups=24)), min=-1, max=2)
    return g.Relu(g.Add(g.bias(g.conv(y, 8)), g.LeakyRelu(g.conv(x, 8, 3), alpha=0.2)))


def odd_convs(g, x):
    y = g.Tanh(g.bias(g.conv(x, 12, 3, groups=4, strides=[2, 1])))
    y = g.Sigmoid(g.Conv(y, g.weight(5, 12, 2, 3, spread=0.2), dilations=[1, 2], pads=[0, 2, 1, 2]))
    y = g.HardSigmoid(g.Conv(y, g.weight(10, 1, 2, 2), g.weight(10), group=5, auto_pad="SAME_UPPER"))
    return g.Conv(g.Reshape(y, [0, 0, -1]), g.weight(3, 10, 3, spread=0.3), pads=[1, 1])


def depthwise_residual(g, x):
    y = g.conv(x)
    single = g.conv(g.Add(g.conv(y, 8, 3, groups=8), y), 1)
    return g.Add(g.conv(single, 1, 3), single)


def shifted(g, x):
    return g.conv(g.Add(g.HardSwish(g.conv(x, 128)), g.weight(128, 1, 1)), 128, 3, groups=128)


def shifted_alike(g, x):
    return g.conv(g.Add(g.HardSwish(g.conv(x, 16)), 0.5), 16, 3, groups=16)


def padded(g, x, pads=(0, 0, 2, 0, 0, 0, 1, 3), fill=-1.5, **mode):
    return g.conv(g.Pad(g.Relu(g.conv(x)), list(pads), g.const(fill, "float32"), **mode), 8, 3)


def top_down(g, x):
    """The sum is in float32, as a depthwise kernel takes no addend."""
    y = g.Relu(g.conv(x))
    return g.conv(g.upsample(g.Add(g.conv(y, 8, 3, groups=8), y)))


def squeeze_excite(g, x):
    y = g.conv(x, 128)
    return g.conv(g.Mul(y, g.gate(y)))


def squeeze_excite_of_one(g, x):
    return squeeze_excite(g, x)


def small_gates(g, x):
    y = g.PRelu(g.conv(x, 128), g.weight(128, 1, 1))
    return g.conv(g.Mul(g.Mul(y, g.Sigmoid(y)), g.gate(y)))


def pyramid(g, x):
    fine = g.Relu(g.conv(x, 16))
    coarse = g.conv(g.MaxPool(fine, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), 16)
    mean = g.AveragePool(fine, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1)
    y = g.Concat(g.Add(g.conv(x, 16), g.upsample(coarse)), g.upsample(coarse, mode="linear"), mean, axis=1)
    return g.DepthToSpace(g.conv(g.Slice(y, [4], [44], [1]), 12), blocksize=2), g.Shape(coarse)


def channel_shuffle(g, x):
    y = g.Reshape(g.Relu(g.conv(x, 16)), [1, 2, 8, 6, 6])
    return g.conv(g.Reshape(g.Transpose(y, perm=[0, 2, 1, 3, 4]), [1, 16, 6, 6]))


def encoder(g, x):
    scores = g.Softmax(g.MatMul(g.linear(x, 8), g.Transpose(g.linear(x, 8), perm=[0, 2, 1])))
    y = g.LayerNormalization(g.Add(x, g.MatMul(scores, g.linear(x, 32))), g.weight(32), epsilon=1e-12)
    hidden = g.linear(y, 64)
    hidden = g.Mul(g.Mul(hidden, g.Add(g.Erf(g.Div(hidden, 2**0.5)), 1)), 0.5)
    return g.Relu(g.Gemm(g.Reshape(hidden, [-1, 64]), g.weight(5, 64, spread=0.1), g.weight(5), transB=1))


def loud(g, x, activation="LeakyRelu"):
    """Half of its channels reach 1e6, and the others stay where the activation bends."""
    y = g.emit(activation, g.Conv(x, g.const(np.eye(8)[..., None, None] * ([[[1e5]], [[2]]] * 4), "float32")))
    y = g.Relu(g.Add(g.Conv(y, np.eye(4)[[2, 3, 0, 1] * 2, :, None, None], group=2), y))
    return g.Conv(y, g.const(np.eye(8)[..., None, None] * ([[[1e-5]], [[1]]] * 4), "float32"))


def loud_hard_swish(g, x):
    return loud(g, x, "HardSwish")


NETS = {
    block: IMAGE,
    odd_convs: IMAGE,
    depthwise_residual: IMAGE,
    shifted: IMAGE,
    shifted_alike: IMAGE,
    padded: IMAGE,
    top_down: IMAGE,
    squeeze_excite: ("N", 8, 70, "W"),
    squeeze_excite_of_one: (1, 8, 17, 18),
    small_gates: IMAGE,
    pyramid: IMAGE,
    channel_shuffle: (1, 8, 6, 6),
    encoder: TOKENS,
    loud: IMAGE,
    loud_hard_swish: IMAGE,
}


def halved(model, excluded=lambda node: False, opset=None):
    schedule = Schedule.of(load_profile("arm"))
    return to_arm_half(
        model, schedule, not opset, [Sample("noise", lambda: feed_for(model))], excluded, lambda *_: None
    )


def error(results, wanted):
    assert [(got.shape, got.dtype) for got in results] == [(want.shape, want.dtype) for want in wanted]
    return max(np.linalg.norm(a - b) / max(np.linalg.norm(b), 1e-3) for a, b in zip(results, wanted, strict=True))


def simulated_error(model, half):
    feed = feed_for(model, seed=1)  # another batch and size than the sample's
    return error(session(simulated(half)).run(None, feed), session(model).run(None, feed))


@pytest.mark.parametrize("net", NETS)
def test_the_simulation_of_the_saved_file_is_close(net, tmp_path):
    model = build(net, NETS[net])
    half = load_onnx(saved(halved(model).model, tmp_path / "half.onnx"))
    assert needs_fp16_cores(half) and not needs_fp16_cores(simulated(half))
    assert 1e-4 < simulated_error(model, half) < 0.01


@pytest.mark.parametrize("seed", range(8))
def test_random_graphs(seed):
    model = build(random_graph, seed=seed)
    assert simulated_error(model, halved(model).model) < 0.02


@pytest.mark.parametrize(("net", "count"), [(block, 4), (shifted, 3), (loud, 3)])
def test_all_between_the_ends_is_fused(net, count):
    guard = {"Trilu": 1, "Reshape": 1, "Mul": 1}  # and two Casts, all of constants
    assert census(halved(build(net)).model) == {"NhwcFusedConv": count, "Cast": 4, "Transpose": 2, **guard}


@pytest.mark.parametrize("net", [shifted_alike, padded])
def test_a_border_is_added_in_float16(net):
    counts = census(halved(build(net)).model)
    assert (counts["NhwcFusedConv"], counts["Cast"], counts["Transpose"]) == (2, 4, 2) and "Pad" not in counts


@pytest.mark.parametrize(
    "other", [{"mode": "edge"}, {"fill": 1e6}, {"pads": [0, 0, -1, 0, 0, 0, 1, 1]}, {"pads": [0, 1, 1, 0, 0, 0, 1, 0]}]
)
def test_other_padding_stays_a_pad(other):
    model = build(lambda g, x: padded(g, x, **other))
    assert "Pad" in census(half := halved(model).model)
    assert simulated_error(model, half) < 0.01


def test_pixels_are_repeated_with_their_channels_last_in_float32_too():
    counts = census(halved(build(top_down)).model)
    assert counts["Transpose"] == 2 and "Resize" not in counts


@pytest.mark.parametrize("net", [squeeze_excite, squeeze_excite_of_one])
def test_a_squeeze_excite_casts_only_what_it_has_pooled(net):
    casts = [node for node in halved(build(net, NETS[net])).model.graph if node.op_type == "Cast"]
    assert not [node for node in casts if node.inputs[0].shape[1:][-1:] == (128,)]


def test_onnxruntime_merges_no_transposes_into_one_of_several_axes(tmp_path):
    """A ShuffleNet of a fixed size then took more instructions in fp16 than in float32."""
    half = halved(build(channel_shuffle, NETS[channel_shuffle])).model
    first, second = filter(is_fused_conv, half.graph)  # which x86 cannot load
    between = ir.Model(ir.convenience.extract(half.graph, first.outputs, second.inputs[:1]), ir_version=half.ir_version)
    session(saved(between, tmp_path / "half.onnx"), as_run=tmp_path / "as_run.onnx")
    orders = [n.attributes["perm"].as_ints() for n in ir.load(tmp_path / "as_run.onnx").graph if "perm" in n.attributes]
    assert [list(order) for order in orders if len(order) == 5] == [[0, 2, 1, 3, 4]]


def test_no_arithmetic_runs_on_a_slow_kernel():
    for net, shape in NETS.items():
        graph = halved(build(net, shape)).model.graph
        in_half = {node.op_type for node in graph if node.outputs[0].dtype == ir.DataType.FLOAT16}
        assert not in_half & {"Add", "Mul", "Div", "Clip", "Softmax", "LayerNormalization", "Resize", "HardSwish"}


def test_a_broadcast_is_not_taken_for_a_residual():
    model = build(lambda g, x: g.Add(g.conv(x), g.conv(g.ReduceMax(x, axes=[2]))))
    assert "Add" in operators(half := halved(model).model)
    assert simulated_error(model, half) < 0.01


def test_only_a_depthwise_kernel_gets_a_bias_for_each_group():
    """onnxruntime 1.20 gives the other groups the bias of the first."""
    model = build(lambda g, x: g.Relu(g.bias(g.conv(x, 12, 3, groups=4))))
    half = halved(model).model
    convs = [node for node in half.graph if node.op_type == "NhwcFusedConv"]
    assert [(node.attributes.get_int("group"), any(node.inputs[2:])) for node in convs] == [(4, False), (12, True)]
    assert simulated_error(model, half) < 0.01


def test_a_result_with_two_readers_is_computed_once():
    model = build(lambda g, x: (g.Relu(y := g.conv(x)), y))
    assert census(halved(model).model)["NhwcFusedConv"] == 1


def test_sums_too_large_for_a_tanh_are_rescaled_before_it():
    model = build(lambda g, x: g.Tanh(g.Mul(g.Conv(x, g.weight(8, 8, 1, 1, spread=1e5)), 1e-6)))
    assert simulated_error(model, halved(model).model) < 0.01


def test_a_filter_bank_before_a_logarithm_stays_float32():
    result = halved(build(lambda g, x: g.Log(g.Add(g.MatMul(g.Mul(x, x), np.ones((32, 4), "f")), 1e-10)), TOKENS))
    assert (result.layers, result.out_of_range) == ([], ["t1"])


def test_excluded_layers_stay_float32():
    result = halved(build(lambda g, x: g.conv(g.conv(x))), lambda node: node.outputs[0].name == "t0")
    assert result.layers == ["y0"] and operators(result.model).startswith("Conv")


@pytest.mark.parametrize(("asked", "opset"), [(None, 20), (17, 17)])
def test_gelu_raises_the_opset_unless_one_is_asked_for(asked, opset):
    half = halved(build(encoder, TOKENS), opset=asked).model
    assert opset_of(half) == opset and ("Gelu" in operators(half)) == (opset == 20)


def exported(net, folder, **options):
    source = saved(build(net, NETS[net]), folder / "float.onnx")
    return p2o_opt.export(source, folder / "half.onnx", profile="rpi5", precision="fp16", **options)


@pytest.mark.parametrize(("net", "asked", "oldest"), [(block, None, 30), (block, "1.19", 19), (encoder, None, 19)])
def test_the_release_that_an_export_needs(net, asked, oldest, tmp_path):
    warnings = " ".join(exported(net, tmp_path, onnxruntime=asked).warnings)
    half = load_onnx(tmp_path / "half.onnx")
    assert oldest_release(half)[0] == f"1.{oldest}"
    assert "fp16 arithmetic" in warnings
    assert simulated_error(build(net, NETS[net]), half) < 0.01


def stack(g, x):
    for name in ("first", "second", "third", "fourth"):
        x = g.conv(x, 64, 3)
        x.name = name
        x = g.Mul(x, g.Sigmoid(x)) if name == "second" else g.Relu(x)
    return x


def uneven_stack(g, x):
    """Its channels differ so much that they are equalized across each HardSwish, by a Mul that is folded later."""
    gains = np.geomspace(0.02, 5, 64)
    for index, name in enumerate(("first", "second", "third", "fourth")):
        weight = np.random.default_rng(index).normal(0, 0.05, (64, 64, 3, 3))
        weight *= gains[:, None, None, None] / (gains[:, None, None] if index else 1)
        x = g.Conv(x, g.const(weight, "float32"), pads=[1] * 4)
        x.name = name
        x = g.HardSwish(x)
    return x


def partly_int8(folder, base="rpi5", rule="float", net=stack, **options):
    """The first two layers are not in integers."""
    model = build(net, ("N", 64, 16, 16))
    np.save(folder / "calib.npy", np.concatenate([feed_for(model, seed)["x"] for seed in range(2, 8)]))
    rules = f'layers = {{first = "{rule}", second = "{rule}"}}'
    (folder / "mine.toml").write_text(f'version = 2\nextends = "{base}"\n[quantize]\n{rules}')
    options |= {"profile": folder / "mine.toml", "precision": "int8", "calib": folder / "calib.npy"}
    report = p2o_opt.export(saved(model, folder / "in.onnx"), folder / "out.onnx", **options)
    return model, load_onnx(folder / "out.onnx"), report


def test_layers_that_are_not_in_integers_are_fp16_where_every_core_has_it(tmp_path):
    model, mixed, report = partly_int8(tmp_path)
    assert census(mixed)["NhwcFusedConv"] == census(mixed)["Conv"] == 2
    assert simulated_error(model, mixed) < 0.05
    assert sorted(layer.precision for layer in report.quantization.layers) == ["fp16", "fp16", "int8", "int8"]
    assert any("fp16 arithmetic" in warning for warning in report.warnings)
    priced = Counter(name for _, (name, _) in kernels(mixed, feed_for(mixed)))
    assert (priced["fp16 conv"], priced["int8 conv"], priced["fp32 conv"]) == (2, 2, 0)


@pytest.mark.parametrize(
    ("base", "options"),
    [
        ("arm", {}),
        ("rpi4", {}),
        ("rpi5", {"rule": "fp32"}),
        ("rpi5", {"rule": "fp32", "net": uneven_stack, "error_budget": 1}),
        ("rpi5", {"opset": 13}),
        ("rpi5", {"onnxruntime": "1.18"}),
        ("rpi5", {"exclude": ["first", "second"]}),
    ],
)
def test_elsewhere_they_stay_float32(base, options, tmp_path):
    assert not needs_fp16_cores(partly_int8(tmp_path, base, **options)[1])


def test_the_file_has_a_node_that_releases_before_1_19_cannot_load():
    half = halved(build(shifted)).model
    (guard,) = [node for node in half.graph if node.op_type == "Trilu"]
    assert guard.inputs[0].dtype == ir.DataType.BOOL and "1.19" in guard.name


def test_a_release_that_drops_the_depthwise_bias_is_refused(tmp_path):
    with pytest.raises(Unsupported, match=r"needs 1\.19"):
        exported(block, tmp_path, onnxruntime="1.18")


GUEST = """
import sys, numpy, onnxruntime
for path in sys.argv[1:]:
    numpy.savez(path + ".out", *onnxruntime.InferenceSession(path).run(None, dict(numpy.load(path + ".npz"))))
"""


@needs_arm
def test_the_real_kernels_take_an_empty_batch_and_no_tokens(tmp_path):
    cases = [(squeeze_excite, (0, 8, 70, 9)), (padded, (0, 8, 5, 4)), (lambda g, x: g.linear(x, 8), (2, 0, TOKENS[2]))]
    models = [build(net, NETS.get(net, TOKENS)) for net, _ in cases]
    paths = [saved(halved(model).model, tmp_path / f"{index}.onnx") for index, model in enumerate(models)]
    feeds = [{"x": np.zeros(shape, "float32")} for _, shape in cases]
    for path, feed in zip(paths, feeds, strict=True):
        np.savez(f"{path}.npz", **feed)
    subprocess.run([ARM_PYTHON, "-c", GUEST, *paths], check=True)
    for model, path, feed in zip(models, paths, feeds, strict=True):
        assert np.load(f"{path}.out.npz")["arr_0"].shape == session(model).run(None, feed)[0].shape


@needs_arm
def test_the_emulator_has_the_error_that_the_host_simulates(tmp_path):
    models = [build(net, shape) for net, shape in NETS.items()] + [build(random_graph, seed=n) for n in range(8)]
    models += [build(net, NETS[net], opset) for net in (pyramid, squeeze_excite) for opset in (11, 20, 23)]
    halves = [halved(model).model for model in models]
    paths = [saved(half, tmp_path / f"{index}.onnx") for index, half in enumerate(halves)]
    for model, path in zip(models, paths, strict=True):
        np.savez(f"{path}.npz", **feed_for(model, seed=1))
    subprocess.run([ARM_PYTHON, "-c", GUEST, *paths], check=True)
    for model, half, path in zip(models, halves, paths, strict=True):
        wanted = session(model).run(None, feed_for(model, seed=1))
        on_arm = error(list(np.load(f"{path}.out.npz").values()), wanted)
        assert on_arm == pytest.approx(simulated_error(model, half), rel=1, abs=5e-4), path.name


@needs_arm
def test_the_emulator_runs_a_model_of_int8_and_fp16(tmp_path):
    model, mixed, _ = partly_int8(tmp_path)
    np.savez(tmp_path / "out.onnx.npz", **(feed := feed_for(model, seed=1)))
    subprocess.run([ARM_PYTHON, "-c", GUEST, tmp_path / "out.onnx"], check=True)
    on_arm = error(list(np.load(tmp_path / "out.onnx.out.npz").values()), session(model).run(None, feed))
    assert on_arm == pytest.approx(simulated_error(model, mixed), rel=0.2)

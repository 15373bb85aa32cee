"""The estimate of a model's cost on ARM. The emulator's count of instructions is the reference."""

import sys
from pathlib import Path

import numpy as np
import pytest

import p2o_opt
from p2o_opt.graph.load import load_onnx
from p2o_opt.profiles import load_profile
from p2o_opt.runtime.costs import estimated_cost, kernels
from tests.boards import ARM_PYTHON, needs_arm
from tests.graphs import build, feed_for, saved
from tests.support import ROOT

SHAPE = (1, 32, 12, 20)
FEED = {"x": np.random.default_rng(0).standard_normal(SHAPE, "float32")}
TABLE = load_profile("arm").cores.costs


def mobile(g, x):
    for channels in (96, 128):
        x = g.Relu(g.bias(g.conv(x, channels)))
        x = g.Relu(g.bias(g.conv(x, channels, 5, groups=channels)))
    return g.conv(x, 32)


@pytest.fixture(scope="module")
def variants(tmp_path_factory):
    """The slowest first."""
    folder = tmp_path_factory.mktemp("variants")
    paths = {"plain": saved(build(mobile, SHAPE), folder / "plain.onnx")}
    np.save(folder / "calib.npy", np.random.default_rng(1).standard_normal((8, *SHAPE[1:]), "float32"))
    for precision in ("fp32", "fp16", "int8"):
        paths[precision] = folder / f"{precision}.onnx"
        samples = {"calib" if precision == "int8" else "data": folder / "calib.npy"}
        p2o_opt.export(paths["plain"], paths[precision], profile="arm", precision=precision, **samples)
    return paths


def total(path):
    return sum(estimated_cost(load_onnx(path), FEED, TABLE).values())


def test_each_lower_precision_is_cheaper(variants):
    costs = [total(path) for path in variants.values()]
    assert costs == sorted(costs, reverse=True)


def test_every_kernel_has_its_prices(variants):
    for path in variants.values():
        assert all(len(TABLE[name]) == len(amounts) for _, (name, amounts) in kernels(load_onnx(path), FEED))


def test_the_banded_spelling_reaches_the_kernel_that_copies_nothing(tmp_path):
    p2o_opt.export(saved(build(mobile, (1, 32, 6, 20)), tmp_path / "in.onnx"), tmp_path / "out.onnx", profile="arm")
    priced = kernels(load_onnx(tmp_path / "out.onnx"), {"x": FEED["x"][:, :, :6]})
    assert [name for _, (name, _) in priced].count("fp32 full width") == 2


def test_a_node_pays_for_its_multiply_adds():
    model = build(lambda g, x: g.conv(g.conv(x, 64), 16), SHAPE)
    table = {"fp32 pointwise": (0, 0, 0, 0, 1, 0)}
    assert estimated_cost(model, FEED, table) == {"t0": 240 * 32 * 64, "y0": 240 * 64 * 16}


def test_a_model_that_is_all_fp16():
    def net(g, x):
        half, weight = g.cast(x, "float16"), g.const(np.ones((8, 20, 1, 1), "float16"))
        return g.cast(g.custom("com.microsoft", "NhwcFusedConv", half, weight, like=half), "float32")

    model = build(net, (1, 32, 12, 20))
    assert [name for _, (name, _) in kernels(model, feed_for(model))] == ["fp32 Cast", "fp16 pointwise", "fp16 Cast"]


def test_what_is_computed_on_loading_costs_nothing():
    def net(g, x):
        weight = g.literal("Gather", g.weight(64, 32, 1, 1), np.arange(64)[::-1].copy())
        half = g.cast(g.Transpose(x, perm=[0, 2, 3, 1]), "float16")
        return g.custom("com.microsoft", "NhwcFusedConv", half, g.cast(weight, "float16"), like=half)

    assert [name for _, (name, _) in kernels(build(net, SHAPE), FEED)][2:] == ["fp16 pointwise"]


def test_a_recurrent_layer_pays_for_each_step():
    model = build(lambda g, x: g.LSTM(x, g.weight(1, 40, 6), g.weight(1, 40, 10), hidden_size=10), (7, 2, 6))
    costs = estimated_cost(model, {"x": np.zeros((7, 2, 6), "float32")}, {"fp32 vector product": (0, 0, 0, 1, 0)})
    assert sum(costs.values()) == 7 * 2 * 40 * (6 + 10)


@needs_arm
def test_the_estimate_is_near_the_count(variants, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(ROOT / "benchmarks"), *sys.path])
    from arm_emulator import counted

    counts = counted(Path(ARM_PYTHON).parent.parent, [(path, FEED, False) for path in variants.values()])
    assert [total(path) for path in variants.values()] == pytest.approx([count for count, _ in counts], rel=0.15)


def test_a_concat_copies_one_run_for_each_part_and_row():
    model = build(lambda g, x: g.Concat(g.weight(1, 2, 5, 1), x, axis=3), (1, 2, 5, 99))
    assert [work for _, work in kernels(model, feed_for(model))] == [("fp32 copy", (1, 2 * 2 * 5, 2 * 5 * 100))]

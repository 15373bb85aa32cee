"""Each rewrite fires, keeps the numbers, and leaves a near miss alone."""

import pytest

from p2o_opt.optimize.catalog import PASSES
from p2o_opt.optimize.engine import rewrite
from tests.graphs import assert_same_results, build, operators
from tests.optimize.examples import EXAMPLES

each_example = pytest.mark.parametrize("example", EXAMPLES.values(), ids=EXAMPLES)


def rewritten(example, miss):
    before = build(lambda g, x: example.graph(g, x, miss), example.shape, example.opset)
    after = before.clone()
    return before, after, rewrite(after, [PASSES[name] for name in example.passes.split()])


@each_example
def test_it_fires_and_the_numbers_hold(example):
    before, after, counts = rewritten(example, miss=False)
    assert counts.total() > 0
    assert operators(after) == example.becomes
    assert_same_results(before, after)


@each_example
def test_a_near_miss_is_left_alone(example):
    before, after, counts = rewritten(example, miss=True)
    assert counts.total() == 0
    assert operators(after) == operators(before)


def test_every_pass_has_an_example():
    assert {name for example in EXAMPLES.values() for name in example.passes.split()} == set(PASSES)

"""Paddle's squeeze drops each of its axes whose size is 1 at run time. numpy gives the expected values."""

import numpy as np
import pytest

from p2o_opt.exporter.convert import convert
from p2o_opt.exporter.program import Op, Var
from p2o_opt.graph.model import census
from tests.exporter.test_formulas import normal
from tests.exporter.test_programs import program_of
from tests.support import session

X = Var("x", "float32", (None, 2, None, None))


def squeezed_then(kind, declared=(None, 2), **attrs):
    middle = Var("middle", "float32", declared)
    ops = [Op("squeeze", [X, np.int64([2, 3])], [middle]), Op(kind, [middle], [Var("y", "float32", declared)], attrs)]
    return convert(program_of([X], ops))


@pytest.mark.parametrize("declared", [(None, 2), (None, 2, None, None)])
@pytest.mark.parametrize("sizes", [(1, 1), (1, 3), (3, 1), (4, 5)])
def test_an_output_has_the_rank_that_paddle_gives_it(sizes, declared):
    model, notes = squeezed_then("softmax", declared, axis=1)
    x = normal(3, 2, *sizes)
    want = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    (got,) = session(model).run(None, {"x": x})
    assert got.shape == (3, 2, *(size for size in sizes if size > 1)) and not notes.inexact
    np.testing.assert_allclose(got.ravel(), want.ravel(), rtol=1e-5)


def test_an_operator_that_counts_on_the_rank_gets_the_declared_one():
    assert dict(census(squeezed_then("transpose", perm=[1, 0])[0])) == {"Squeeze": 1, "Transpose": 1}

"""Every recorded case converts and matches Paddle, and no opset gives a wrong model."""

import json

import pytest

from p2o_opt.errors import Unsupported
from p2o_opt.exporter.convert import convert
from p2o_opt.exporter.locate import locate
from p2o_opt.exporter.read import read_program
from p2o_opt.graph.model import opset_of
from tests.support import CASES, assert_matches_paddle, cases, session

NEWEST = 28  # the last that onnxruntime runs
REFUSED = json.loads((CASES / "refused_opsets.json").read_bytes())  # no other refusal is expected

each_case = pytest.mark.parametrize(
    "case",
    [case for case in cases() if case.parent.name != "quant"],
    ids=lambda case: f"{case.parent.name}/{case.name}",
)


def converted(case, opset=None):
    with locate(case) as files:
        return convert(read_program(files).pruned(), opset)[0]


@each_case
def test_matches_paddle(case):
    assert_matches_paddle(session(converted(case)), case)


@each_case
@pytest.mark.parametrize("opset", [10, 11, 13, NEWEST])
def test_an_opset_is_exact_or_refused(case, opset):
    try:
        model = converted(case, opset)
    except Unsupported as error:
        assert "--opset" in str(error), f"a refusal must name an opset that would do: {error}"
        assert opset in REFUSED.get(f"{case.parent.name}/{case.name}", ()), f"it used to convert: {error}"
        return
    assert opset_of(model) == opset
    assert_matches_paddle(session(model), case)

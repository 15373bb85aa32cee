"""Branches and loops take a plain form, and claim only the sizes that hold."""

import numpy as np
import pytest

from p2o_opt.graph.model import census, copy_of
from p2o_opt.graph.query import dims
from tests.exporter.test_cases import converted
from tests.support import CASES, cases, session


def test_legacy_branches_become_one_if():
    assert census(converted(CASES / "ops/legacy_if_weights_two_outputs"))["If"] == 1


@pytest.mark.parametrize("kind", ["pir", "legacy"])
def test_a_loop_keeps_the_sizes_that_its_body_preserves(kind):
    grown, kept, follower = converted(CASES / f"control_flow/{kind}_loop_shapes").graph.outputs[:3]
    static = [[size if isinstance(size, int) else None for size in dims(value)] for value in (grown, kept, follower)]
    assert static == [[2, None], [2, 3], [2, None]]


@pytest.mark.parametrize("opset", [11, 12])
def test_arrays_of_like_items_need_no_sequences(opset):
    counts = census(converted(CASES / "control_flow/pir_array_stacks", opset))
    assert counts["Loop"] == 1 and not any("Sequence" in op_type for op_type in counts)


@pytest.mark.parametrize("case", cases("control_flow", "shapes", "slices", "indexing"), ids=lambda case: case.name)
def test_claimed_sizes_hold(case):
    model = converted(case)
    values = [value for node in model.graph for value in node.outputs if value.shape is not None]
    model.graph.outputs.extend([copy_of(value, model.graph, f"probe{index}") for index, value in enumerate(values)])
    runner = session(model)
    for path in case.glob("sample*.npz"):
        feeds = {key[3:]: array for key, array in np.load(path).items() if key.startswith("in:")}
        arrays = [*(feeds[value.name] for value in model.graph.inputs), *runner.run(None, feeds)]
        symbols = {}
        for value, array in zip([*model.graph.inputs, *model.graph.outputs], arrays, strict=True):
            for claimed, size in zip(dims(value), array.shape, strict=True):
                if isinstance(claimed, int):
                    assert claimed == size, value.producer()
                elif claimed.value is not None:
                    assert symbols.setdefault(claimed.value, size) == size, value.producer()

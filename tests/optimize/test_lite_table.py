import pytest

import p2o_opt
from scripts.lite_table import OTHERS, PAGE, QUANTIZATION, REWRITES, page, rows
from tests.support import CASES


def test_the_page_is_current_and_whole():
    groups = (
        [row[0] for row in rows(REWRITES)],
        [row[0] for row in rows(QUANTIZATION)],
        " ".join(OTHERS.values()).split(),
    )
    assert [len(set(group)) for group in groups] == [51, 8, 42]
    assert PAGE.read_text(encoding="utf-8") == page(), "run python -m scripts.lite_table"


@pytest.mark.parametrize(
    ("case", "operators"),
    [
        ("legacy_conv2d_transpose_depthwise", {"ConvTranspose": 1}),
        ("pir_pool2d_global_dynamic", {"GlobalAveragePool": 1}),
        ("pir_dropout_upscale", {"Add": 1}),
        ("pir_assign_value_constants", {"Identity": 2, "Add": 1}),
        ("pir_prior_box_flip_clip", {"Identity": 2}),
        (
            "legacy_rnn_lstm_bidirectional_two_layers",
            {"LSTM": 2},
        ),
    ],
)
def test_what_the_converter_does_by_itself(case, operators, tmp_path):
    got = p2o_opt.export(CASES / "ops" / case, tmp_path / "out.onnx").after.operators
    assert got == operators if "LSTM" not in operators else got["LSTM"] == 2 and "Loop" not in got

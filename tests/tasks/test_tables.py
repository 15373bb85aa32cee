"""Tables: tokens to HTML, boxes to the photo, and what both are worth."""

import json

import cv2
import numpy as np
import pytest

import p2o_opt
from p2o_opt.inference.decoders import Geometry, decode, draw
from p2o_opt.tasks.table import Table
from tests.boards import text_model

# By PaddleOCR's table_structure_dict_ch.txt, after the start token and with plain cells merged.
TR, END_TR, OPEN, CLOSE, END_TD, TWO_COLUMNS, CELL, END = 5, 6, 7, 8, 9, 10, 48, 49
PATH = [TR, OPEN, TWO_COLUMNS, CLOSE, END_TD, END_TR, TR, CELL, CELL, END_TR, END, CELL]
HTML = '<table><tr><td colspan="2"></td></tr><tr><td></td><td></td></tr></table>'
WIDE = Geometry((100, 400), (488, 488), (1.22, 1.22))


def outputs(path=PATH, bottom=0.25):
    box = np.float32([0.5, 0, 1, 0, 1, bottom, 0.5, bottom])
    return [np.tile(box, (1, len(path), 1)), np.eye(50, dtype="f")[path][None]]


@pytest.mark.parametrize(
    ("parameters", "share", "pixels"), [({}, 0.25, 100), ({}, 0.75, 75), ({"boxes_in_photo": True}, 0.25, 25)]
)
def test_tokens_become_html_and_boxes_lie_on_the_photo(parameters, share, pixels):
    answer = decode("table", outputs(bottom=share)[::-1], WIDE, parameters)
    assert (answer["html"], answer["complete"], len(answer["cells"])) == (HTML, True, 3)
    assert answer["cells"][0]["box"] == pytest.approx([200, 0, 400, pixels])
    assert draw("table", answer, np.zeros((100, 400, 3), "uint8"))[10, 200].any()


def test_an_unfinished_table_says_so_and_a_dictionary_cannot_write_other_html():
    assert not decode("table", outputs(PATH[:8]), WIDE)["complete"]
    with pytest.raises(ValueError, match="no part of a table"):
        decode("table", outputs(), WIDE, labels=["<script>"] * 47)


def test_a_table_is_lost_with_a_sure_token_or_with_its_boxes():
    def lost(other):
        return Table().loss(outputs(), other, {}).lost

    assert lost(outputs()) == lost(outputs([*PATH[:-1], TR])) == 0
    assert lost(outputs([*PATH[:8], END_TR, END])) == lost(outputs(bottom=0.5)) == pytest.approx(1)


@pytest.mark.parametrize("form", ["json", "jsonl"])
def test_tables_are_scored_by_their_rows_and_cells(tmp_path, form):
    boxes, scores = outputs()
    body = """(float[1,3,h,w] x) => (float[1,12,8] b, float[1,12,50] s) {
        m = ReduceMax<keepdims=0>(x)  nothing = Sub(m, m)  b = Add(k, nothing)  s = Add(l, nothing) }"""
    text_model(tmp_path / "m.onnx", body, k=boxes, l=scores)
    tables = {"a.png": "<tr><th rowspan=1 colspan='2'>A</th><tr><td><b>1</b><td>", "b.png": "<tr><td><tr><td><td>"}
    rows = [{"filename": name, "html": {"structure": {"tokens": [html]}}} for name, html in tables.items()]
    labels = tmp_path / f"labels.{form}"
    labels.write_text(json.dumps(tables) if form == "json" else "\n".join(map(json.dumps, rows)))
    for name in tables:
        cv2.imwrite(str(tmp_path / name), np.eye(9, dtype="uint8"))
    result = p2o_opt.evaluate(tmp_path / "m.onnx", preset="ppocr-table", data=tmp_path, labels=labels)
    assert [score.value for score in result.models[0].scores.values()] == [50, 90]

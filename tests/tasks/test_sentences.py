"""Sentences: a text to its tokens, their mean, and samples and labels from a text file."""

import json
from pathlib import Path

import numpy as np
import pytest

import p2o_opt
from tests.boards import text_model
from tests.deploy.test_run import runner

pytest.importorskip("tokenizers")
WORDS = ["[PAD]", "[UNK]", "red", "blue", "cat", "dog"]
STATES = np.float32([[9, 9, 9], [0, 0, 1], [1, 0, 0], [1, 0.2, 0], [0, 1, 0], [0.2, 1, 0]])


def write_tokenizer(words=WORDS):
    settings = dict.fromkeys(["normalizer", "post_processor", "decoder", "truncation"])
    padding = {"strategy": {"Fixed": 9}, "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "[PAD]"}
    model = {"type": "WordLevel", "vocab": {word: index for index, word in enumerate(words)}, "unk_token": "[UNK]"}
    settings |= {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}}
    Path("tokenizer.json").write_text(json.dumps(settings | {"padding": padding, "model": model}))
    return "tokenizer.json"


def encoder(length="t"):
    ports = f"int64[n,{length}] input_ids, int64[n,{length}] attention_mask"
    text_model(Path("m.onnx"), f"({ports}) => (float[n,{length},3] y) {{ y = Gather(k, input_ids) }}", k=STATES)
    return "m.onnx"


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("length", "wanted"), [("t", [2, 4, 1]), (8, [2, 4, 1]), (2, [2, 4])])
def test_an_embedding_is_the_mean_over_the_tokens_without_padding(length, wanted):
    read = p2o_opt.load(encoder(length), tokenizer=write_tokenizer())
    np.testing.assert_allclose(read(text="red cat é").vector, STATES[wanted].mean(axis=0), rtol=1e-6)
    assert [answer["values"] for answer in read(text=["red", "cat"])] == [[[1, 0, 0]], [[0, 1, 0]]]


def test_a_bundle_carries_its_tokenizer_and_is_scored_by_groups():
    Path("texts.tsv").write_bytes(
        b'\xef\xbb\xbfred\tcolour\r\n"blue"\tcolour\r\n\r\ncat\tpet\r\ndog\tpet\r\nblue red\tpet\r\n'
    )
    options = {"profiles": "none", "report": False, "tokenizer": write_tokenizer()}
    p2o_opt.package(encoder(), "b", data="texts.tsv", **options)
    ours = p2o_opt.run("b", text="red cat")
    theirs = json.loads(runner(Path("b").absolute(), "--text", "red cat", "--json").stdout)
    assert ours.task == "sentence" and ours.results[0].answer == theirs["results"][0]["answer"] == {
        "values": [[0.5, 0.5, 0]]
    }
    scores = p2o_opt.evaluate("b", data="texts.tsv", labels="texts.tsv").models[0].scores
    assert scores["neighbour accuracy"].value == 40  # "blue red" is nearest to both colours


def test_what_does_not_fit_a_text_model_is_explained():
    read = p2o_opt.load(encoder(), tokenizer=write_tokenizer())
    for call, message in [
        (lambda: read("photo.jpg"), "takes text"),
        (lambda: read(text=7), "takes text"),
        (lambda: p2o_opt.load("m.onnx"), "Give --tokenizer"),
        (lambda: p2o_opt.load("m.onnx", tokenizer="m.onnx"), "no tokenizer.json"),
        (lambda: p2o_opt.load("m.onnx", tokenizer=write_tokenizer([*WORDS, "cow"])), "7 tokens, but the model knows 6"),
    ]:
        with pytest.raises(p2o_opt.Error, match=message):
            call()

"""From a photo to its text, with a script of coloured squares whose words are known by construction."""

import itertools
import threading
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from p2o_opt.data.samples import Sample
from p2o_opt.deploy import ocr
from p2o_opt.deploy.acuity import scene_scale
from p2o_opt.errors import VerificationError
from p2o_opt.evaluation.words import WordsLost
from p2o_opt.graph.signature import Port
from p2o_opt.inference.decoders import Geometry, decode
from p2o_opt.inference.decoders.text_recognition import ALPHABETS, in_written_order
from p2o_opt.inference.ocr import OcrPipeline, crop_box
from p2o_opt.inference.predictor import ModelPredictor
from p2o_opt.inference.steps import Decode, FitText, LimitSide, Normalize, Pad, ScaleLine, Stretch, applied
from p2o_opt.inference.threads import spread
from p2o_opt.profiles.accuracy import Accuracy
from p2o_opt.tasks import Loss
from p2o_opt.tasks.text_recognition import TextRecognition
from p2o_opt.workflow.monitor import Monitor
from tests.deploy.colours import INK

HALF = Normalize((0.5,), (0.5,))


class Counted:
    """An engine that computes a function of its one image, and notes the size of each."""

    def __init__(self, function):
        self.function, self.sizes = function, []

    def run(self, feed):
        self.sizes.append(feed["x"].shape[2:])
        return {"y": self.function(feed["x"][0]).astype(np.float32)[None]}

    @property
    def pixels(self):
        return sum(height * width for height, width in self.sizes)


def heat(image):
    """As DB does, it marks the middle of a line, and misses one that is under 6 pixels high."""
    ink = cv2.morphologyEx(np.uint8(image.min(axis=0) < 0.5), cv2.MORPH_CLOSE, np.ones((9, 9)))
    return cv2.erode(cv2.morphologyEx(ink, cv2.MORPH_OPEN, np.ones((5, 5)), None, None, 1), np.ones((3, 3)))[None]


def letters(image):
    """A frame for 8 pixels. Words start with r, and any other is read less surely."""
    blue, green, red = image[:, 24, 4::8]
    path = np.stack([np.full_like(red, 1.2), red - blue - green, green - blue - red, blue - green - red]).argmax(axis=0)
    sure = 0.99 if path[path > 0][:1].tolist() == [1] else 0.7
    return np.eye(4)[path] * (sure - (1 - sure) / 3) + (1 - sure) / 3


def direction(image):
    return np.eye(2)[int(letters(image).max() < 0.9)]


def model(function, task, *steps, size=(None, None)):
    inputs = [Port("x", "float32", (1, 3, *size))]
    return ModelPredictor(Counted(function), inputs, [Decode("BGR"), *steps], task, {}, "rgb")


def detector(step=FitText(), size=(None, None)):  # noqa: B008
    return model(heat, "text_detection", step, HALF, size=size)


def recognizer(function=letters, width=None):
    return model(function, "text_recognition", ScaleLine((48, 320)), HALF, Pad((48, 320)), size=(48, width))


def pipeline(classify=direction, **settings):
    classifier = model(classify, "classification", ScaleLine((48, 192), 192), HALF, Pad((48, 192)))
    return OcrPipeline(detector(), classifier, recognizer(), **settings)


def page(size, words):
    """Each word is (x, y, height, text). A letter is as wide as 3/4 of its height, and a gap as 1/4."""
    photo = np.full((*size, 3), 255, np.uint8)
    for x, y, height, text in words:
        for place, letter in enumerate(text):
            photo[y : y + height, x + place * height : x + place * height + height * 3 // 4] = INK[letter]
    return photo


def column(words, height=16):
    return page((60 * len(words) + 40, 400), [(40, 30 + 60 * row, height, word) for row, word in enumerate(words)])


def texts(answer):
    return [box["text"] for box in answer["boxes"]]


def centres(answer):
    return np.array([np.mean(box["points"], axis=0) for box in answer["boxes"]])


WORDS = ["rgbgb", "rbrg", "rbgbgb", "rgrgb", "rbgb", "rgrgrb", "rgb"]


def test_large_text_takes_one_small_look_and_small_text_a_close_one():
    large, small = (100, 100, 24, "rgbgb"), (700, 800, 8, "rggbgb")
    find = detector()
    assert len(find(page((1024, 1024), [large]))["boxes"]) == 1 and find.engine.sizes == [(512, 512)]
    find = detector()
    assert centres(find(page((1024, 1024), [large, small]))) == pytest.approx(np.array([[157, 112], [723, 804]]), abs=2)
    assert find.engine.pixels < 0.3 * 1024**2


@pytest.mark.parametrize("seed", range(6))
def test_each_word_is_found_once_wherever_the_seams_fall(seed):
    rng = np.random.default_rng(seed)
    size = [(5000, 300), (200, 4500), (1500, 1700)][seed % 3]
    places = list(itertools.product(range(10, size[1] - 280, 290), range(10, size[0] - 70, 70)))
    words = [(x + rng.integers(40), y + rng.integers(20), rng.choice([8, 12, 24]), "rgbgbgbg") for x, y in places[::2]]
    find = detector(size=(256, 320) if seed >= 3 else (None, None))
    found = centres(find(page(size, words)))
    assert len(found) == len(words) and max(height * width for height, width in find.engine.sizes) <= 1 << 20
    for x, y, height, _ in words:
        assert np.abs(found - (x + 3.875 * height, y + height / 2)).max(axis=1).min() < 3


def test_a_scene_is_shrunk_as_far_as_its_detector_sees():
    calls = itertools.count()  # two pictures for each height, from 6 pixels up by 2
    from_ten = scene_scale(lambda picture: np.full(picture.shape[:2], next(calls) >= 4))
    assert from_ten == pytest.approx(9 / 15.4, abs=0.01)
    assert [scene_scale(lambda picture, sees=sees: np.full(picture.shape[:2], sees)) for sees in (1, 0)] == [0.5, 0.9]
    scene = page((640, 1280), [])
    scene[:, :640] = 195  # no one tone is its paper
    find = replace(detector(), parameters={"scene_scale": 0.6})
    assert find(scene)["boxes"] == [] and find.engine.sizes == [(384, 768)]


def test_a_stated_size_is_kept_but_a_long_picture_is_not_shrunk_to_it():
    photo = page((9000, 200), [(20, 50 + 200 * row, 8, "rgbgb") for row in range(44)])
    assert len(detector(LimitSide(64, "min"))(photo)["boxes"]) == 44
    find = detector(LimitSide(960, "max"))
    assert find(photo)["boxes"] == [] and find.engine.sizes == [(960, 32)]


@pytest.mark.parametrize("size", [(1, 1), (1, 700), (3, 40_000), (36, 120)])
def test_a_blank_picture_of_any_shape_has_no_text(size):
    assert pipeline()(page(size, [])) == {"boxes": []}


def test_a_dense_table_keeps_every_cell_in_order():
    heatmap = np.zeros((600, 800), np.float32)
    cells = list(itertools.product(range(60), range(20)))
    for row, cell in cells:
        heatmap[10 * row + 3 : 10 * row + 7, 40 * cell + 8 : 40 * cell + 30] = 1
    found = centres(decode("text_detection", [heatmap[None, None]], Geometry((600, 800), (600, 800))))
    assert (found[:, ::-1] // (10, 40)).tolist() == [list(cell) for cell in cells]


def test_an_upright_page_is_read_once_unpadded_and_only_its_voters_are_classified():
    read = pipeline()
    assert texts(read(column(WORDS))) == WORDS
    assert len(read.classifier.engine.sizes) == 5 and len(read.recognizer.engine.sizes) == len(WORDS)
    assert min(width for _, width in read.recognizer.engine.sizes) < 160


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("count", [2, 7])
def test_a_turned_page_comes_out_in_its_own_order(turns, count):
    assert texts(pipeline(threads=1 + turns)(np.rot90(column(WORDS[:count]), turns).copy())) == WORDS[:count]


def test_one_line_that_is_upside_down_keeps_its_place():
    assert texts(pipeline()(column([*WORDS[:-1], "bgr"]))) == WORDS


@pytest.mark.parametrize("count", [1, 7])
def test_a_wrong_classifier_turns_nothing_that_reads_better_as_it_is(count):
    wrong = pipeline(lambda image: direction(image)[::-1] if count == 1 else np.eye(2)[1])
    assert texts(wrong(column(WORDS[:count]))) == WORDS[:count]


@pytest.mark.parametrize("width", [None, 320])
def test_a_line_longer_than_the_recognizer_takes_is_read_whole(width):
    for seed in range(4):
        text = "".join(np.random.default_rng(seed).choice(list("rgb"), 300))
        read = recognizer(width=width)
        assert read(page((48, 32 * 300 + 20), [(10 + seed, 8, 32, text)]))["text"] == text
        assert max(size[1] for size in read.engine.sizes) == (width or 3200)


def test_a_crop_is_sampled_at_a_32nd_of_a_pixel_under_any_opencv():
    """As OpenCV 4 warps, and so PaddleOCR. Between these corners, each place is a 128th past a pixel."""
    photo, past = np.random.default_rng(0).integers(0, 256, (40, 80, 3), np.uint8), 1 / 128
    crop = crop_box(photo, np.array([[10, 10], [70, 10], [70, 30], [10, 30]]) + past)
    assert np.array_equal(crop, photo[10:30, 10:70])


def test_curved_text_is_outlined_and_laid_flat():
    photo, heatmap = page((300, 300), []), np.zeros((300, 300), np.float32)
    cv2.ellipse(heatmap, (150, 150), (110, 110), 0, 170, 370, (1,), 12)
    for place, letter in enumerate("rgbbgrgb"):
        start = np.radians(174 + 25 * place + np.array([0, 17, 17, 0]))
        corners = 150 + np.array([100, 100, 120, 120]) * np.array([np.cos(start), np.sin(start)])
        cv2.fillPoly(photo, [corners.T.round().astype(np.int32)], INK[letter])
    geometry, outputs = Geometry((300, 300), (300, 300)), [heatmap[None, None]]
    assert decode("text_detection", outputs, geometry)["boxes"] == []
    (box,) = decode("text_detection", outputs, geometry, {"box_type": "poly"})["boxes"]
    assert recognizer()(crop_box(photo, box["points"]))["text"] == "rgbbgrgb"


@pytest.mark.parametrize(
    ("decoder", "path"),
    [  # PaddleOCR's rec_postprocess.py has the order of the classes
        ("CTCLabelDecode", [1, 1, 0, 2, 0, 2, 2, 0]),
        ("AttnLabelDecode", [1, 2, 2, 3, 1]),
        ("SARLabelDecode", [0, 1, 1, 3, 0, 4]),
        ("PRENLabelDecode", [3, 4, 4, 1, 3]),
        ("ABINetLabelDecode", [1, 2, 2, 0, 1]),
    ],
)
def test_each_decoder_keeps_a_double_letter_and_stops_at_its_end(decoder, path):
    scores = np.eye(2 + ALPHABETS[decoder].specials, dtype=np.float32)[path][None]
    answer = decode("text_recognition", [scores], Geometry((1, 1), (1, 1)), {"decoder": decoder}, "al")
    assert answer == {"text": "all", "score": 1}
    task, other = TextRecognition({"decoder": decoder}, ("a", "l")), scores.copy()
    other[0, 0] = other[0, 3 if decoder == "CTCLabelDecode" else 1]
    assert [task.loss([scores], [each], {}).lost for each in (scores, other)] == [0, 1]


def test_right_to_left_text_keeps_its_numbers_and_latin_words():
    price = "\u0627\u0644\u0633\u0639\u0631"
    for piece in ("1,250", "info@shop.example"):
        assert in_written_order(f"{piece} {price[::-1]}") == f"{price} {piece}"
    assert in_written_order(f"We say {price[::-1]} for price") == f"We say {price} for price"


@pytest.mark.parametrize("as_float", [False, True])
def test_resizing_ahead_of_decoding_gives_the_same_pixels(as_float):
    rng = np.random.default_rng(0)
    for _ in range(20):
        photo = rng.integers(0, 256, (*rng.integers(1, 200, 2), 3), np.uint8)
        size = tuple(rng.integers(1, 80, 2).tolist())
        want = cv2.resize(photo[..., ::-1].astype(np.float32 if as_float else np.uint8), size[::-1])
        np.testing.assert_allclose(applied([Decode("RGB", as_float), Stretch(size)], photo).pixels, want, atol=0.02)


def test_threads_keep_the_order_and_look_only_a_little_ahead():
    together, taken = threading.Barrier(2, timeout=30), itertools.count()
    results = spread(lambda item: (item < 2 and together.wait(), item)[1], taken, 2)
    assert list(itertools.islice(results, 10)) == list(range(10)) and next(taken) < 20


def photos(count):
    return [Sample(f"page {index}", dict, photo=column(WORDS).copy) for index in range(count)]


def misreading(image):
    """It takes g for b, in a word that has five letters."""
    scores = letters(image)
    is_five = len([letter for letter, _ in itertools.groupby(scores.argmax(axis=1)) if letter]) == 5
    return scores[:, [0, 1, 3, 2]] if is_five else scores


def test_a_pipeline_loses_the_share_of_words_that_it_misreads_or_misses():
    good = pipeline()
    measure, samples = WordsLost(good), photos(3)
    assert measure.loss(pipeline(), samples) == Loss(0, 0)
    sure, words = 0.9, 7.4  # about how likely a word is, over its frames; two of the seven have six letters
    misread = measure.loss(replace(good, recognizer=recognizer(misreading)), samples)
    assert misread.points == pytest.approx(100 * sure * 2 / words, abs=2)
    assert measure.loss(replace(good, detector=lambda photo: {"boxes": []}), samples).points > 100 * sure - 2


def test_photos_with_few_words_are_also_read_shifted():
    measure, few, many = WordsLost(pipeline()), photos(2), photos(90)
    views = measure.with_more_views(few)
    assert views[:2] == few and [len(each.photo()) - len(few[0].photo()) for each in views] == [0, 0, 5, 5, 10, 10]
    assert measure.with_more_views(many) == many


def test_the_recognizer_is_calibrated_on_lines_as_the_pipeline_pads_them(monkeypatch):
    read = replace(pipeline(), classifier=None)
    monkeypatch.setattr(ocr, "ocr_pipeline", lambda models: read)
    rec = SimpleNamespace(inputs=read.recognizer.inputs, config=SimpleNamespace(preprocessing=None))
    lines = ocr._lines({"rec": rec}, photos(1), Monitor())["rec"]
    fed = []
    engine = SimpleNamespace(run=lambda feed: fed.append(feed) or read.recognizer.engine.run(feed))
    replace(read, recognizer=replace(read.recognizer, engine=engine))(column(WORDS))
    assert sorted(x.shape for line in lines for x in line().values()) == sorted(
        x.shape for f in fed for x in f.values()
    )


def test_a_wrong_letter_costs_a_line_only_its_own_word():
    read, text = pipeline(), "rgbgb" * 4
    sample = Sample("line", dict, photo=page((80, 400), [(20, 30, 16, text)]).copy)

    def last_is_red(image):
        scores = letters(image)
        end = scores[np.flatnonzero(scores.argmax(axis=1) == 2)[-1] + 1 :]
        end[:] = end[:, [0, 3, 2, 1]]
        return scores

    lost = WordsLost(read).loss(replace(read, recognizer=recognizer(last_is_red)), [sample])
    assert 15 < lost.points <= 25


def test_a_lost_space_counts_only_where_it_is_asked_to():
    """With a dictionary of two entries, blue is the space."""

    def without(image):
        scores = letters(image)
        return np.where(scores.argmax(axis=1)[:, None] == 3, scores[:, ::-1], scores)

    good = replace(pipeline(), recognizer=replace(recognizer(), labels="rg"))
    bad = replace(good, recognizer=replace(recognizer(without), labels="rg"))
    ignored, counted = (WordsLost(good, counts).loss(bad, photos(1)).points for counts in (False, True))
    assert abs(ignored) < 1 and counted > 50


@pytest.mark.parametrize(("loss", "is_kept"), [(Loss(0.9, 13), True), (Loss(1.1, 13), False), (Loss(np.nan, 1), False)])
def test_the_limit_binds_however_wide_the_margin(monkeypatch, loss, is_kept):
    monkeypatch.setattr(WordsLost, "loss", lambda *_: loss)
    assert gated(monkeypatch, letters)[0] == is_kept


def gated(monkeypatch, lowered, is_auto=True):
    """`within_limit` on a float detector, and a recognizer that computes `lowered` in int8."""
    floats = {"det": detector(), "rec": recognizer()}
    monkeypatch.setattr(ocr, "predictor", lambda bench, engine: replace(bench.own, engine=engine or bench.own.engine))

    def trial(engine, quantized):
        return SimpleNamespace(artifact=engine, candidate=SimpleNamespace(quantized=quantized))

    benches = {
        role: SimpleNamespace(
            baseline=SimpleNamespace(own=own, dataset=SimpleNamespace(calibration=photos(2), test=photos(1))),
            profile=SimpleNamespace(accuracy=Accuracy()),
            backend=SimpleNamespace(open=lambda engine: engine),
            monitor=ocr.Monitor(),
            trials=[trial(own.engine, False)],
            metric=None,
            is_auto=is_auto,
            diagnostics=(),
        )
        for role, own in floats.items()
    }
    choices = {"det": ocr.Choice(benches["det"].trials[0]), "rec": ocr.Choice(trial(Counted(lowered), True))}
    choices, squeeze = ocr.within_limit(benches, choices)
    return choices["rec"].winner.candidate.quantized, squeeze


def test_the_gate_keeps_a_good_model_and_squeezes_its_lines_only_as_far_as_it_reads_them(monkeypatch):
    assert gated(monkeypatch, letters) == (True, 0.8)
    read = pipeline()
    for view in WordsLost(read).with_more_views(photos(1)):
        replace(read, squeeze=0.9)(view.photo()), read(view.photo())
    known = read.recognizer.engine.sizes
    assert gated(monkeypatch, lambda image: letters(image) * (image.shape[1:] in known)) == (True, 0.9)


def test_the_gate_sends_a_bad_model_back_to_float_or_refuses_it(monkeypatch):
    assert gated(monkeypatch, misreading) == (False, 1)
    with pytest.raises(VerificationError, match=r"The pipeline loses 2\d"):
        gated(monkeypatch, misreading, is_auto=False)

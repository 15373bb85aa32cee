"""Each toolkit's steps. Sizes are worked by hand from the toolkits' rules, and pixels come from OpenCV and Pillow."""

import cv2
import msgspec
import numpy as np
import pytest
from PIL import Image

from p2o_opt import limits
from p2o_opt.data.config import Config, read_config
from p2o_opt.data.images import read_photo
from p2o_opt.data.migration import with_steps
from p2o_opt.data.options import PRESETS, with_options
from p2o_opt.data.preprocessing import Preprocessing
from p2o_opt.data.samples import find_samples, sample_warnings
from p2o_opt.errors import InputError
from p2o_opt.graph.signature import Port
from p2o_opt.inference import steps
from p2o_opt.inference.preprocess import prepare
from p2o_opt.inference.resample import resample

PADDLEX = "Global: {model_name: PP-OCRv5_mobile_det}\n"
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def ocr(*transforms):
    return f"PreProcess: {{transform_ops: [{', '.join(transforms)}]}}"


def det(*transforms):
    return f"Preprocess: [{', '.join(f'{{type: {each}}}' for each in transforms)}]"


def seg(*transforms):
    return f"Deploy: {{transforms: [{', '.join(f'{{type: {each}}}' for each in transforms)}]}}"


def noise(height, width):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), "uint8")


def tensor(config, photo, fixed=(None, None)):
    """Height, width, channels; and the geometry. It goes through JSON, as in a model's metadata."""
    stored = msgspec.json.decode(msgspec.json.encode(config.preprocessing), type=Preprocessing)
    feed, geometry = prepare(photo, stored.parsed(), [Port("x", "float32", [None, 3, *fixed])])
    return feed["x"][0].transpose(1, 2, 0), geometry


@pytest.fixture
def config(tmp_path):
    def read(text, name="inference.yml"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return read_config(tmp_path)

    return read


SIZES = [
    (ocr("DetResizeForTest: null"), (72, 128), (64, 128)),
    (ocr("DetResizeForTest: {limit_side_len: 96, limit_type: max}"), (72, 128), (64, 96)),
    (ocr("DetResizeForTest: {limit_side_len: 960, limit_type: max}"), (72, 120), (64, 128)),
    (ocr("DetResizeForTest: {limit_side_len: 64}"), (30, 120), (64, 256)),
    (ocr("DetResizeForTest: {limit_side_len: 736}"), (3, 200), (64, 4000)),
    (ocr("DetResizeForTest: {resize_long: 200}"), (72, 128), (128, 256)),
    (PADDLEX + ocr("DetResizeForTest: {resize_long: 200}"), (320, 640), (320, 640)),
    (ocr("DetResizeForTest: {image_shape: [32, 64]}"), (72, 128), (32, 64)),
    (ocr("DetResizeForTest: {image_shape: [32, 64], keep_ratio: true}"), (20, 100), (32, 160)),
    (ocr("RecResizeImg: {image_shape: [3, 48, 320]}"), (20, 50), (48, 320)),
    (ocr("RecResizeImg: {image_shape: [3, 48, 320]}"), (20, 201), (48, 482)),
    (ocr("RecResizeImg: {image_shape: [3, 48, 320]}"), (2, 500), (48, 3200)),
    (ocr("ClsResizeImg: {image_shape: [3, 48, 192]}"), (20, 201), (48, 192)),
    (ocr("ResizeTableImage: {max_len: 50}"), (29, 30), (48, 50)),
    (ocr("ResizeImage: {size: [16, 8]}"), (30, 30), (8, 16)),
    (ocr("ResizeImage: {resize_short: 20}"), (30, 50), (20, 33)),
    (det("Resize, target_size: [80, 133]", "PadStride, stride: 32"), (64, 40), (128, 96)),
    (det("Resize, target_size: [80, 133], keep_ratio: true"), (20, 100), (27, 133)),
    (det("Resize, target_size: 60, max_size: 0"), (20, 100), (60, 60)),
    (det("Resize, target_size: 60, max_size: 100"), (20, 100), (20, 100)),
    (seg("Resize, target_size: [60, 40], size_divisor: 32"), (20, 100), (64, 64)),
    (seg("Resize, target_size: [100, 50], keep_ratio: true, size_divisor: 16"), (80, 20), (112, 32)),
    (PADDLEX + seg("Resize, target_size: [100, 50]"), (80, 20), (128, 32)),
    (seg("ResizeByLong, long_size: 50", "Padding, target_size: [60, 20]"), (20, 100), (20, 60)),
    (seg("LimitLong, max_long: 200, min_long: 50"), (10, 25), (20, 50)),
]


@pytest.mark.parametrize(("text", "photo", "wanted"), SIZES)
def test_sizes(text, photo, wanted, config):
    assert not config(text).preprocessing.unknown_steps
    assert tensor(config(text), noise(*photo))[0].shape == (*wanted, 3)


@pytest.mark.parametrize("text", sorted({text for text, _, _ in SIZES}))
@pytest.mark.parametrize("fixed", [(32, 64), (96, 32), (32, None)])
def test_a_models_fixed_size_wins(text, fixed, config):
    for photo in ((20, 100), (90, 35)):
        height, width, _ = tensor(config(text), noise(*photo), fixed)[0].shape
        assert (height, width) == (fixed[0], fixed[1] or width)


@pytest.mark.parametrize(
    "text",
    [
        det("LetterBoxResize, target_size: [64, 64]"),
        det("Resize, target_size: [50, 90], keep_ratio: true", "Pad, size: [96, 96], fill_value: [0, 0, 0]"),
        ocr("ResizeImage: {resize_short: 60}", "CropImage: {size: [50, 40]}"),
    ],
)
def test_the_geometry_leads_back_to_the_photo(text, config):
    photo = np.zeros((100, 160, 3), "uint8")
    photo[36:44, 86:94] = 255
    pixels, geometry = tensor(config(text), photo)
    rows, columns = np.nonzero(pixels[..., 0] > 200)
    np.testing.assert_allclose(geometry.to_photo(np.array([columns.mean(), rows.mean()]) + 0.5), [90, 40], atol=1.3)


def test_a_detectors_pixels(config):
    photo = noise(40, 64)
    text = det("Resize, target_size: [30, 90], keep_ratio: true, interp: 2", "Normalize", "Permute, to_bgr: true")
    wanted = cv2.resize(photo[..., ::-1].copy(), None, fx=0.75, fy=0.75, interpolation=cv2.INTER_CUBIC)
    np.testing.assert_allclose(tensor(config(text), photo)[0], ((wanted / 255 - MEAN) / STD)[..., ::-1], atol=1e-6)


def test_nothing_is_scaled_without_a_normalize_step(config):
    photo = noise(8, 8)
    np.testing.assert_array_equal(tensor(config(det("Permute")), photo)[0], photo[..., ::-1])


def test_a_segmenter_resizes_floats(config):
    photo = noise(40, 64)
    wanted = cv2.resize(photo[..., ::-1].astype("float32"), (30, 20)) / 127.5 - 1
    got, _ = tensor(config(seg("Resize, target_size: [30, 20]", "Normalize")), photo)
    np.testing.assert_allclose(got, wanted, atol=1e-6)


@pytest.mark.parametrize(("name", "flag"), [("linear", 2), ("cubic", 3), ("lanczos", 1)])
@pytest.mark.parametrize("size", [(7, 11), (37, 53), (80, 20)])
def test_the_pil_backend_is_pillows(name, flag, size):
    photo = noise(37, 53)
    wanted = Image.fromarray(photo).resize(size[::-1], flag)
    np.testing.assert_array_equal(resample(photo, size, f"pillow_{name}"), wanted)


def test_unknown_steps_and_settings_are_named(config, tmp_path):
    read = config(det("WarpAffine", "Resize, target_size: 8, jitter: 1"))
    Image.fromarray(noise(8, 8)).save(tmp_path / "a.png")
    with pytest.raises(InputError, match=r"WarpAffine, Resize\.jitter"):
        find_samples(tmp_path, [Port("x", "float32", [1, 3, 8, 8])], read.preprocessing)


def test_constant_samples_are_noticed(tmp_path):
    Image.new("RGB", (8, 4), "teal").save(tmp_path / "blank.png")
    Image.fromarray(noise(8, 8)).save(tmp_path / "good.png")
    np.save(tmp_path / "zeros.npy", np.zeros((3, 8, 8), "float32"))
    read = with_options(Config(), preset="ppocr-cls")
    samples = find_samples(tmp_path, [Port("x", "float32", [1, 3, None, None])], read.preprocessing)
    (warning,) = sample_warnings(samples, read)
    assert warning.startswith("2 of 3 samples are constant") and "blank.png" in warning
    assert not sample_warnings(samples[1:2], read)


def test_a_float_tiff(tmp_path):
    Image.fromarray(np.float32([[0, 0.2, 1]])).save(tmp_path / "a.tif")
    assert read_photo(tmp_path / "a.tif")[0, :, 0].tolist() == [0, 51, 255]
    Image.fromarray(np.float32([[0, 700]])).save(tmp_path / "a.tif")
    with pytest.raises(InputError, match=r"a\.tif.*from 0 to 700"):
        read_photo(tmp_path / "a.tif")


def test_the_task_and_its_parameters(config):
    read = config("PostProcess: {name: DBPostProcess, thresh: 0.2, use_dilation: True}", "Inference.YML")
    assert (read.task, read.task_parameters) == ("text_detection", {"thresh": 0.2, "use_dilation": True})
    read = config("arch: GFL\ndraw_threshold: 0.4\nNMS: {nms_threshold: 0.6}", "Inference.YML")
    assert read.task_parameters == {"score_threshold": 0.4, "nms_threshold": 0.6}


def test_a_dictionary_as_an_editor_saves_it(tmp_path):
    (path := tmp_path / "keys.txt").write_bytes("a \r\n  \r\n\u3000\r\n span\t\r\n\r\n".encode("utf-8-sig"))
    assert with_options(Config(), dictionary=path).characters == ("a", " ", "\u3000", " span")
    path.write_bytes(b"")
    with pytest.raises(InputError, match="is empty"):
        with_options(Config(), dictionary=path)


def test_a_tokenizer_is_no_dictionary(config):
    read = config("PostProcess: {name: UniMERNetDecode, character_dict: {fast_tokenizer_file: {a: b}}}")
    assert (read.task_parameters, read.characters) == ({"unknown_decoder": "UniMERNetDecode"}, ())


@pytest.mark.parametrize(
    ("resize", "wanted"),
    [
        ("none", (72, 128)),
        ("32,48", (32, 48)),
        ((32, 48), (32, 48)),
        ("FIT:64", (64, 64)),
        ("line:36,100", (36, 100)),
        ("crop:40,32", (32, 32)),
        ("max:96", (64, 96)),
        ("min:128", (128, 224)),
    ],
)
def test_the_resize_option(resize, wanted):
    assert tensor(with_options(Config(), preset="imagenet", resize=resize), noise(72, 128))[0].shape[:2] == wanted


@pytest.mark.parametrize("options", [{"resize": "big"}, {"resize": "0,4"}, {"resize": "max:1,2"}, {"preset": "ppocr"}])
def test_a_wrong_option_is_named(options):
    with pytest.raises(InputError, match=r"--resize takes|Did you mean"):
        with_options(Config(), mean=(0.5,), **options)


@pytest.mark.parametrize("name", PRESETS)
def test_each_preset_is_known_whole(name):
    assert not with_options(Config(), preset=name.upper()).preprocessing.unknown_steps


def test_a_recognizer_with_no_yaml_keeps_its_aspect_ratio():
    read = with_options(Config(), mean=(0.5,), std=(0.5,), channels="BGR", likely_task="text_recognition")
    pixels, _ = tensor(read, np.full((10, 20, 3), 255, "uint8"), (32, None))
    assert read.preprocessing.steps[1]["op"] == "ScaleLine" and "ppocr-rec" in read.assumed
    np.testing.assert_array_equal(pixels[0, :, 0], [1] * 64 + [0] * 256)


@pytest.mark.parametrize(
    ("stored", "wanted"),
    [
        ('"resize": "none"', (30, 50)),
        ('"resize": "stretch", "size": [8, 16]', (8, 16)),
        ('"resize": "fit", "size": [960, 960], "multiple": 32', (32, 64)),
        ('"resize": "fit", "size": [100, 100], "pad": true', (100, 100)),
        ('"resize": "line", "size": [48, 320], "pad": true', (48, 320)),
        ('"resize": "crop", "size": [20, 20], "short_side": 24', (20, 20)),
    ],
)
def test_version_1_becomes_steps(stored, wanted):
    old = msgspec.convert(with_steps(msgspec.json.decode(f'{{"mean": [0.5], "std": [0.25], {stored}}}')), Preprocessing)
    pixels, _ = tensor(Config(old), np.full((30, 50, 3), 255, "uint8"))
    assert (pixels.shape[:2], pixels[0, 0, 0]) == (wanted, 2)


def test_a_bundles_limits_are_ours():
    assert (steps.MAX_RESIZED_SIDE, steps.MAX_BATCH_PIXELS) == (limits.MAX_RESIZED_SIDE, limits.MAX_BATCH_PIXELS)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("cat\r\nhot dog \r\n\r\n", ("cat", "hot dog")),
        ("1 goldfish\n0 tench, Tinca tinca\n", ("tench, Tinca tinca", "goldfish")),
        ("0 degrees\n180 degrees\n", ("0 degrees", "180 degrees")),
    ],
)
def test_class_names_may_follow_their_numbers(tmp_path, text, names):
    (tmp_path / "names.txt").write_bytes(text.encode())
    assert with_options(Config(), preset="ppocr-cls", class_names=tmp_path / "names.txt").labels == names


def test_a_preset_may_change_only_a_threshold(config, tmp_path):
    own = config(det("Permute") + "\narch: GFL\nNMS: {keep_top_k: 7}")
    (tmp_path / "low.yml").write_text("draw_threshold: 0.25")
    changed = with_options(own, preset=tmp_path / "low.yml")
    assert changed.preprocessing == own.preprocessing
    assert changed.task_parameters == {"keep_top_k": 7, "score_threshold": 0.25}
    (tmp_path / "low.yml").write_text("PostProcess: {name: DBPostProcess, box_thresh: 0.25}")
    assert with_options(Config(), preset=tmp_path / "low.yml", for_photos=True).task_parameters["box_thresh"] == 0.25


def test_a_mean_for_bytes_is_refused():
    with pytest.raises(InputError, match="Divide"):
        with_options(Config(), mean=(123.675, 116.28, 103.53), std=(58.395, 57.12, 57.375))

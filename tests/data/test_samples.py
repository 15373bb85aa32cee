"""Samples and images as users have them."""

import numpy as np
import pytest
from PIL import Image

from p2o_opt.data.config import read_config
from p2o_opt.data.preprocessing import Preprocessing
from p2o_opt.data.samples import find_samples
from p2o_opt.errors import InputError
from p2o_opt.graph.signature import Port
from p2o_opt.inference.steps import Decode, Normalize

X = [Port("x", "float32", [None, 3, None, None])]
PIXELS = np.random.default_rng(0).integers(0, 256, (6, 4, 3), "uint8")
GREY = PIXELS[..., 0]


def read(path, ports=X, steps=None):
    return [sample() for sample in find_samples(path, ports, steps)]


def test_a_folder_holds_samples_of_any_size_and_other_files(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.ones((1, 3, 4, 4)))
    np.save(tmp_path / "b.npy", np.ones((3, 8, 2), "float32"))
    for name in ("labels.txt", "._a.npz", ".DS_Store"):
        (tmp_path / name).write_text("not a sample")
    assert [(feed["x"].shape, feed["x"].dtype) for feed in read(tmp_path)] == [
        ((1, 3, 4, 4), "f4"),
        ((1, 3, 8, 2), "f4"),
    ]


@pytest.mark.parametrize("shape", [(5, 3, 2, 2), (5, 1, 3, 2, 2)])
def test_one_file_stacks_many(shape, tmp_path):
    np.save(tmp_path / "all.npy", np.arange(60.0).reshape(shape))
    assert [feed["x"][0, 0, 0, 0] for feed in read(tmp_path / "all.npy")] == [0, 12, 24, 36, 48]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.full((1, 3, 2, 2), np.nan)}, "NaN or infinity"),
        ({"x": np.full((1, 3, 2, 2), 1e300)}, "NaN or infinity"),
        ({"x": np.ones((1, 3, 0, 2))}, "no values"),
        ({"x": np.ones((1, 2, 2, 3))}, r"shape \[1, 2, 2, 3\]"),
        ({"x": np.ones((1, 3, 2, 2), "uint8")}, "preprocessed"),
        ({"a": np.ones(1), "b": np.ones(1)}, "Key each array"),
        ({"x": np.array([{}])}, "not a readable file"),
    ],
)
def test_bad_arrays_name_their_file(arrays, message, tmp_path):
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(InputError, match=rf"bad\.npz.*{message}"):
        read(tmp_path)


def test_integers_must_fit_their_input(tmp_path):
    np.save(tmp_path / "ids.npy", [[1, 2**31]])
    assert read(tmp_path, [Port("ids", "int64", [1, 2])])[0]["ids"].tolist() == [[1, 2**31]]
    with pytest.raises(InputError, match="do not fit"):
        read(tmp_path, [Port("ids", "int32", [1, 2])])


@pytest.mark.parametrize("name", ["a.npz", "a.npy", "a.jpg"])
@pytest.mark.parametrize("content", [b"", b"PK\x03\x04 cut short", b"\x93NUMPY\x01\x00\x10\x00{'descr"])
def test_unreadable_files_are_named(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=name):
        read(tmp_path, steps=Preprocessing.of([Decode(), Normalize()]))


def test_no_samples_or_no_way_to_prepare_them(tmp_path):
    with pytest.raises(InputError, match="holds no samples"):
        read(tmp_path)
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    with pytest.raises(InputError, match="--mean"):
        read(tmp_path)


def rotated(path):
    exif = Image.Exif()
    exif[0x0112] = 6  # the viewer must turn it clockwise
    Image.fromarray(np.rot90(PIXELS)).save(path, "PNG", exif=exif)


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        (lambda path: Image.fromarray(PIXELS).save(path, "PNG"), PIXELS),
        (lambda path: Image.fromarray(GREY).save(path, "PNG"), np.dstack([GREY] * 3)),
        (lambda path: Image.fromarray(GREY.astype("uint16") * 257).save(path, "PNG"), np.dstack([GREY] * 3)),
        (lambda path: Image.fromarray(np.dstack([PIXELS, GREY * 0 + 255])).save(path, "PNG"), PIXELS),
        (lambda path: Image.fromarray(np.dstack([PIXELS, GREY * 0])).save(path, "PNG"), PIXELS * 0 + 255),
        (rotated, PIXELS),
    ],
    ids=["plain", "grey", "16-bit", "opaque", "transparent", "rotated"],
)
def test_images_of_every_kind(write, expected, tmp_path):
    write(tmp_path / "图 1.JPG")
    (feed,) = read(tmp_path, steps=Preprocessing.of([Decode("BGR"), Normalize((0.5,), (0.25, 0.5, 1))]))
    wanted = (expected[..., ::-1] / 255 - 0.5) / [0.25, 0.5, 1]
    np.testing.assert_allclose(feed["x"][0], wanted.transpose(2, 0, 1), atol=1e-6)


OCR = """PreProcess:
  transform_ops:
  - DecodeImage: {img_mode: BGR}
  - RecResizeImg:
      image_shape: [3, 12, 20]
PostProcess:
  name: CTCLabelDecode
  character_dict: [一, 1, '~', no, ' ']
"""
DETECTOR = """Preprocess:
- {type: Resize, target_size: [12, 16], keep_ratio: false}
- {type: NormalizeImage, is_scale: true, mean: [0, 0, 0], std: [1, 1, 1]}
label_list: [cat, dog]
"""
SEGMENTER = "Deploy:\n  transforms:\n  - {type: Resize, target_size: [16, 12]}\n  - type: Normalize\n"
CLASSIFIER = "PreProcess:\n  transform_ops:\n  - ResizeImage: {resize_short: 8}\n  - CropImage: {size: 6}\n"


def configured(folder, name, text, ports=X):
    (folder / name).write_text(text, encoding="utf-8", newline="")
    Image.new("RGB", (4, 6), "white").save(folder / "white.png")
    config = read_config(folder)
    return config, find_samples(folder / "white.png", ports, config.preprocessing)[0]()


@pytest.mark.parametrize("text", [OCR, "\ufeff" + OCR, OCR.replace("\n", "\r\n")], ids=["plain", "bom", "crlf"])
def test_a_recognizers_file(text, tmp_path):
    config, feed = configured(tmp_path, "inference.yml", text)
    assert config.characters == ("一", "1", "~", "no", " ")
    np.testing.assert_array_equal(feed["x"], np.broadcast_to([1] * 8 + [0] * 12, (1, 3, 12, 20)))


def test_a_detectors_file(tmp_path):
    ports = [Port("scale_factor", "float32", [None, 2]), *X, Port("im_shape", "float32", [None, 2])]
    config, feed = configured(tmp_path, "infer_cfg.yml", DETECTOR, ports)
    assert config.labels == ("cat", "dog")
    assert (feed["scale_factor"].tolist(), feed["im_shape"].tolist()) == ([[2, 4]], [[12, 16]])


def test_a_segmenters_file_gives_width_first(tmp_path):
    np.testing.assert_array_equal(configured(tmp_path, "deploy.yaml", SEGMENTER)[1]["x"], np.ones((1, 3, 12, 16)))


def test_a_classifiers_file(tmp_path):
    assert configured(tmp_path, "inference.yml", CLASSIFIER)[1]["x"].shape == (1, 3, 6, 6)


@pytest.mark.parametrize("text", ["a: [", "- 1", "Preprocess: [{type: Resize}]", "[" * 100_000])
def test_a_broken_file_is_named(text, tmp_path):
    (tmp_path / "inference.yml").write_text(text)
    with pytest.raises(InputError, match=r"inference\.yml"):
        read_config(tmp_path)

"""Photos as users have them: files of every kind, folders, and arrays."""

import io

import cv2
import numpy as np
import pytest
from PIL import Image

import p2o_opt
from p2o_opt.data.images import decode_photo, read_photo
from p2o_opt.inference.photos import as_photo, find_photos
from p2o_opt.inference.steps import PhotoError
from tests.support import DIGITS

SHAPE = np.uint8([[255, 0, 0], [255, 255, 0]])  # opaque where it is 255
NOISE = np.random.default_rng(0).integers(0, 256, (32, 48, 3), np.uint8)


def encoded(image, kind, **options):
    image.save(stream := io.BytesIO(), kind, **options)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("kind", "mode"), [(k, m) for k in ("PNG", "TIFF") for m in ("RGBA", "LA")] + [("WEBP", "RGBA")]
)
@pytest.mark.parametrize(("ink", "ground"), [(0, 255), (255, 0)])
@pytest.mark.parametrize("turned", [False, True])
def test_ink_shows_on_a_transparent_ground(kind, mode, ink, ground, turned):
    image, exif = Image.fromarray(np.dstack([np.full((2, 3, 3), ink, "uint8"), SHAPE])).convert(mode), Image.Exif()
    if turned:
        image, exif[0x112] = image.transpose(Image.Transpose.ROTATE_90), 6
    photo = decode_photo(encoded(image, kind, lossless=True, **({"exif": exif} if turned else {})))
    np.testing.assert_array_equal(photo[..., 1], np.where(SHAPE, ink, ground))


def test_a_grey_png_with_a_transparent_colour():
    photo = decode_photo(encoded(Image.fromarray(SHAPE // 5), "PNG", transparency=0))
    np.testing.assert_array_equal(photo[..., 0], np.where(SHAPE, 51, 255))


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_a_cameras_bits_in_sixteen(bits):
    deep = NOISE.astype("uint16") << (bits - 8)
    np.testing.assert_array_equal(decode_photo(cv2.imencode(".png", deep)[1].tobytes()), NOISE)


def test_arrays_of_other_types():
    dark = NOISE // 20
    for frame in (dark.astype("uint16") * 257, dark / 255, dark.astype("f"), dark.astype(int), dark[:, ::-1][:, ::-1]):
        np.testing.assert_array_equal(as_photo(frame), dark)
    np.testing.assert_array_equal(as_photo(np.dstack([dark, 0 * dark[..., 0]])), dark)
    for frame in (NOISE + np.float32(0.3), NOISE.astype("int32") << 4, Image.fromarray(NOISE[..., ::-1].copy())):
        np.testing.assert_array_equal(as_photo(frame), NOISE)
    assert as_photo(np.float32([[-0.02, 0.2, 1.02]]))[0, :, 0].tolist() == [0, 51, 255]
    for frame in (
        NOISE / 57 - 2,
        NOISE / 57,
        NOISE / 127.5 - 1,
        NOISE.transpose(2, 0, 1),
        NOISE[:0],
        NOISE[None],
        NOISE * np.nan,
        None,
    ):
        with pytest.raises(PhotoError):
            as_photo(frame)


@pytest.mark.parametrize("big", [False, True])
def test_each_page_of_a_tiff_is_a_photo(tmp_path, big):
    first, *rest = (Image.new("L", (4, 4), grey) for grey in (10, 20, 30))
    first.save(tmp_path / "scan.tif", save_all=True, append_images=rest, big_tiff=big)
    pages, _ = find_photos([tmp_path])
    assert [read_photo(each.path, each.page)[0, 0, 0] for each in pages] == [10, 20, 30]
    with pytest.raises(p2o_opt.Error, match="3 pages"):
        read_photo(tmp_path / "scan.tif")


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_must_reach_its_end(progressive):
    data = encoded(Image.fromarray(NOISE), "JPEG", progressive=progressive, comment=b"\xff\xda\xff\xd9")
    np.testing.assert_array_equal(decode_photo(data + b"\xff\xda a phone's video"), decode_photo(data))
    with pytest.raises(PhotoError, match="cut short"):
        decode_photo(data[:-300].ljust(len(data), b"\0"))


def test_zeros_are_a_hole_in_a_jpeg_unless_they_spell_a_blank_page():
    data = encoded(Image.fromarray(np.tile(NOISE, (4, 4, 1))), "JPEG")
    with pytest.raises(PhotoError, match="hole"):
        decode_photo(data[:2000] + bytes(2000) + data[4000:])
    blank = encoded(Image.new("L", (800, 800), 255), "JPEG", optimize=True)
    assert bytes(2000) in blank and decode_photo(blank).min() == 255


def test_a_folder_is_answered_whole_and_its_drawings_are_not(tmp_path):
    album, seven = tmp_path / "album", Image.open(DIGITS / "seven.png").convert("RGB")
    (tmp_path / "elsewhere").mkdir()
    album.mkdir()
    seven.save(album / "a.jfif", "JPEG")
    seven.save(tmp_path / "elsewhere/b.png")
    (album / "linked").symlink_to(tmp_path / "elsewhere")
    (album / "loop").symlink_to(album)
    for name in ("broken.png", "phone.heic", "labels.txt"):
        (album / name).write_text("?")
    model = DIGITS / "model"
    for draw in (album / "drawn.jpg", album / "drawn.jpg", album / "drawn.png"):
        p2o_opt.run(model, album / "a.jfif", draw=draw)
    with pytest.raises(p2o_opt.Error, match="would overwrite"):
        p2o_opt.run(model, album / "a.jfif", draw=album / "linked/b.png")
    p2o_opt.run(model, album, draw=album / "answers")
    answers = p2o_opt.run(model, album)
    assert [each.photo for each in answers.results] == [str(album / "a.jfif"), str(album / "linked/b.png")]
    assert [each.photo for each in answers.failures] == [str(album / "broken.png")]
    assert "(1 .heic)" in answers.warnings[0]

"""What OpenCV does not tell of an image file: its pages, whether it is whole, and whether we drew it."""

from __future__ import annotations

import mmap
import struct
import zlib
from typing import TYPE_CHECKING, NamedTuple

from .steps import PhotoError

if TYPE_CHECKING:
    from collections.abc import Iterator
    from pathlib import Path

JPEG, _PNG = b"\xff\xd8", b"\x89PNG"
_MARK = b"Software\0p2o-opt drawing"
_AFTER_PNG_HEADER = 33
_PROGRESSIVE, _TABLES, _SCAN = 0xC2, 0xC4, 0xDA  # JPEG's markers
_LUMA_AC = 0x10  # a Huffman table's class and number
_HOLE = bytes(1024)
_MOST_PAGES = 10_000
_SUBFILE_TYPE, _EXTRA_SAMPLES = 254, 338  # TIFF's tags
_THUMBNAIL_OR_MASK = 0b101


class _Tiff(NamedTuple):
    """The `struct` formats of one kind of TIFF file, and where it points to its first page."""

    entries: str
    entry: str  # tag, type, count, and the start of the value
    pointer: str
    first: int


_TIFFS = {
    b"II*\0": _Tiff("<H", "<HHII", "<I", 4),
    b"MM\0*": _Tiff(">H", ">HHII", ">I", 4),
    b"II+\0": _Tiff("<Q", "<HHQI4x", "<Q", 8),
    b"MM\0+": _Tiff(">Q", ">HHQI4x", ">Q", 8),
}


def page_count(path: Path) -> int:
    """A file that cannot be read counts as one page, whose reading then tells what is wrong."""
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return len(list(_tiff_pages(data))) or 1
    except (OSError, ValueError, struct.error):
        return 1


def with_one_page(data: bytes, page: int | None) -> bytes:
    """The file with that page, counted from 1, as its first. Raises struct.error if it is damaged."""
    places = [place for place, _ in _tiff_pages(data)]
    if len(places) < 2:
        return data
    if page is None:
        raise PhotoError(f"it has {len(places)} pages, and one photo has one answer")
    kind = _TIFFS[data[:4]]
    return data[: kind.first] + struct.pack(kind.pointer, places[page - 1]) + data[2 * kind.first :]


def _tiff_pages(data: bytes | mmap.mmap) -> Iterator[tuple[int, dict[int, int]]]:
    """Where each page's directory lies, and its tags. A file of another format has none."""
    kind = _TIFFS.get(data[:4])
    if kind is None:
        return
    pointer, seen = kind.first, {0}
    while (place := struct.unpack_from(kind.pointer, data, pointer)[0]) not in seen:
        seen.add(place)
        if place > len(data):
            raise struct.error("a page lies past the end")
        if len(seen) > _MOST_PAGES + 1:
            raise PhotoError(f"it has over {_MOST_PAGES:,} pages, which is the limit")
        start = place + struct.calcsize(kind.entries)
        pointer = start + min(struct.unpack_from(kind.entries, data, place)[0], 512) * struct.calcsize(kind.entry)
        tags = {tag: value for tag, _, _, value in struct.iter_unpack(kind.entry, data[start:pointer])}
        if not tags.get(_SUBFILE_TYPE, 0) & _THUMBNAIL_OR_MASK:
            yield place, tags


def is_whole_jpeg(data: bytes) -> bool:
    """Whether the end marker follows the first scan, with no hole of zeros. A thumbnail has its own scan and end."""
    place, zeros_are_flat = len(JPEG), False
    while (place := data.find(b"\xff", place)) >= 0:
        marker, length = struct.unpack_from(">BH", data, place + 1)
        if marker == _SCAN:
            end = data.find(b"\xff\xd9", place)
            return end >= 0 and (zeros_are_flat or data.find(_HOLE, place, end) < 0)
        if marker == _PROGRESSIVE or (marker == _TABLES and not _is_standard(data[place + 4 : place + 2 + length])):
            zeros_are_flat = True
        place += 1 if marker == 0xFF else 2 + length
    return False


def _is_standard(tables: bytes) -> bool:
    """Whether brightness never ends a block with a code of zeros. Optimized tables do, so a blank page is zeros."""
    while len(tables) > 17:
        if tables[0] == _LUMA_AC and tables[17] == 0:
            return False
        tables = tables[17 + sum(tables[1:17]) :]
    return True


def has_odd_transparency(data: bytes) -> bool:
    """OpenCV drops the transparency of a grey PNG's key colour and of a grey TIFF, and darkens a coloured TIFF's."""
    if data.startswith(_PNG):
        return data[24:26] in (b"\1\0", b"\2\0", b"\4\0", b"\10\0") and b"tRNS" in data[: data.find(b"IDAT")]
    return _EXTRA_SAMPLES in next(_tiff_pages(data), (0, {}))[1]


def has_exif(data: bytes) -> bool:
    """Of a PNG or a WebP file. Pixels may spell the chunk's name by chance, which only costs time."""
    return (b"eXIf" if data.startswith(_PNG) else b"EXIF") in data


def marked_as_drawing(data: bytes) -> bytes:
    """A JPEG or PNG file, with a comment by which `is_drawing` knows it."""
    if data.startswith(JPEG):
        end = 4 + struct.unpack_from(">H", data, 4)[0]  # of the JFIF segment, which must come first
        return data[:end] + b"\xff\xfe" + struct.pack(">H", len(_MARK) + 2) + _MARK + data[end:]
    chunk = struct.pack(">I", len(_MARK)) + b"tEXt" + _MARK + struct.pack(">I", zlib.crc32(b"tEXt" + _MARK))
    return data[:_AFTER_PNG_HEADER] + chunk + data[_AFTER_PNG_HEADER:]


def is_drawing(path: Path) -> bool:
    if path.name.endswith(".answer.png"):
        return True
    try:
        with path.open("rb") as file:
            return _MARK in file.read(80)
    except OSError:
        return False

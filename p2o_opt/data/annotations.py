"""One sample's label, from the text or JSON of a label file to the form of its task's answer."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import cv2
import msgspec
import numpy as np
from msgspec import Meta, Struct
from PIL import Image

from p2o_opt.data import images
from p2o_opt.data.names import same_name
from p2o_opt.data.samples import Sample
from p2o_opt.files import reads
from p2o_opt.inference.decoders.common import named
from p2o_opt.inference.decoders.masks import MaskAnswer

IGNORED_PIXEL = 255  # in PaddleSeg's masks
_ILLEGIBLE = ("###", "*")

Label = dict[str, Any]
_Coordinate = Annotated[float, Meta(ge=-1e6, le=1e6)]
_Outlines = list[Annotated[list[Annotated[list[_Coordinate], Meta(min_length=6)]], Meta(min_length=1)]]


@dataclass(frozen=True)
class LabelContext:
    sample: Sample
    file: Path  # of labels
    names: Sequence[str]  # of the model's classes
    classes: int | None


class _TextBox(Struct):
    points: Annotated[list[tuple[_Coordinate, _Coordinate]], Meta(min_length=3)]
    transcription: str = ""
    text: str = ""


class _Object(Struct):
    id: int
    box: tuple[float, float, float, float]
    crowd: bool


class _Person(Struct):
    keypoints: Annotated[list[tuple[_Coordinate, _Coordinate, float]], Meta(min_length=1)]
    area: float


class _CocoImage(Struct):
    id: int | str
    file_name: str


class _CocoAnnotation(Struct):
    image_id: int | str
    category_id: int
    bbox: tuple[_Coordinate, _Coordinate, _Coordinate, _Coordinate]
    iscrowd: bool = False
    keypoints: list[_Coordinate] = []
    area: float = 0.0


class _CocoCategory(Struct):
    id: int
    name: str


class _Coco(Struct):
    images: list[_CocoImage]
    annotations: list[_CocoAnnotation]
    categories: list[_CocoCategory]


def coco_objects(text: str, names: Sequence[str], warnings: list[str]) -> Iterator[tuple[str, list[_Object]]]:
    """Each image's file name and objects.

    A category is the model's class of the same name. Where names do not settle it, the categories are the classes in
    order, as PaddleDetection numbers them.
    """
    coco = msgspec.json.decode(text, type=_Coco, strict=False)
    numbers = {same_name(name).lower(): index for index, name in enumerate(names)}
    given = {each.id: same_name(each.name).lower() for each in coco.categories}
    classes = {category: numbers[name] for category, name in given.items() if name in numbers}
    if unknown := [each.name for each in coco.categories if each.id not in classes]:
        in_order = {each.id: index for index, each in enumerate(coco.categories)}
        if classes.items() <= in_order.items() and len(names) in (0, len(in_order)):
            classes = in_order
        elif classes:
            warnings.append(f"{len(unknown)} categories are no classes of the model and are left out: {unknown[:5]}.")
        else:
            raise ValueError(f"its categories, such as {unknown[0]!r}, are not the model's, such as {names[0]!r}")
    objects: dict[int | str, list[_Object]] = {image.id: [] for image in coco.images}
    for annotation in coco.annotations:
        if annotation.image_id not in objects or annotation.category_id not in given:
            raise ValueError(f"it lists no image {annotation.image_id!r} or no category {annotation.category_id}")
        if annotation.category_id in classes:
            x, y, width, height = annotation.bbox
            box = x, y, x + width, y + height
            objects[annotation.image_id].append(_Object(classes[annotation.category_id], box, annotation.iscrowd))
    return ((image.file_name, objects[image.id]) for image in coco.images)


def coco_people(text: str) -> Iterator[tuple[str, list[Label]]]:
    """Each image's file name, and its people that have keypoints."""
    coco = msgspec.json.decode(text, type=_Coco, strict=False)
    people: dict[int | str, list[Label]] = {image.id: [] for image in coco.images}
    for each in coco.annotations:
        if each.keypoints and not each.iscrowd and each.image_id in people:
            points = np.reshape(each.keypoints, (-1, 3)).tolist()
            people[each.image_id].append({"keypoints": points, "area": each.area or each.bbox[2] * each.bbox[3]})
    if not any(people.values()):
        raise ValueError("no annotation has keypoints")
    return ((image.file_name, people[image.id]) for image in coco.images)


def _people(value: object, context: LabelContext) -> Label:
    return {"objects": [msgspec.structs.asdict(each) for each in msgspec.convert(value, list[_Person])]}


def _table(value: object, context: LabelContext) -> Label:
    """HTML; or an object that has it under `html`, as text or as PubTabNet's tokens."""
    html = value.get("html") if isinstance(value, dict) else value
    if isinstance(html, dict):
        html = "".join(msgspec.convert(html.get("structure"), dict[str, list[str]]).get("tokens", []))
    if not isinstance(html, str) or "<tr" not in html.lower():
        raise ValueError("it has no HTML with rows")
    return {"html": html}


def _class(value: object, context: LabelContext) -> Label:
    """One class; or several, as a list or as PaddleClas's 0 or 1 for each class."""
    flags = str(value).replace(" ", "").split(",")
    if isinstance(value, str) and len(flags) == context.classes and len(flags) > 1 and set(flags) <= {"0", "1"}:
        return {"classes": [named(index, context.names) for index, flag in enumerate(flags) if flag == "1"]}
    values = value if isinstance(value, list) else [value]
    return {"classes": [named(_class_number(each, context), context.names) for each in values]}


def _class_number(value: object, context: LabelContext) -> int:
    """From its number, or its name. Names such as 0, 90, 180 count too, unless one is another class's number."""
    text, names = same_name(str(value)), list(map(same_name, context.names))
    if text in names and not any(n.isdecimal() and i != int(n) < len(names) for i, n in enumerate(names)):
        index = names.index(text)
    elif text.removesuffix(".0").isdecimal():
        index = int(text.removesuffix(".0"))
    else:
        raise ValueError(f"{text[:60]!r} is neither a class's number nor its name")
    if context.classes and index >= context.classes:
        raise ValueError(f"the model's classes are 0 to {context.classes - 1}, without {index}")
    return index


def _text(value: object, context: LabelContext) -> Label:
    text = msgspec.convert(value, str)
    if text.startswith("[{") and '"points"' in text:
        raise ValueError("it holds boxes, which are a detector's labels")
    return {"text": text}


def _text_boxes(value: object, context: LabelContext) -> Label:
    boxes = msgspec.convert(msgspec.json.decode(value) if isinstance(value, str) else value, list[_TextBox])
    texts = [(box.points, box.transcription or box.text) for box in boxes]
    return {"boxes": [{"points": points, "text": text, "ignored": text in _ILLEGIBLE} for points, text in texts]}


def _read_boxes(value: object, context: LabelContext) -> Label:
    label = _text_boxes(value, context)
    if label["boxes"] and not any(box["text"] for box in label["boxes"]):
        raise ValueError("its boxes have no transcription")
    return label


def _objects(value: object, context: LabelContext) -> Label:
    """COCO's objects, or outlines of objects of the first class."""
    if isinstance(value, list) and all(isinstance(each, _Object) for each in value):
        objects = value
    else:
        points = [np.concatenate(polygons) for polygons in _outlines(value)]
        objects = [_Object(0, (*each.min(axis=0).tolist(), *each.max(axis=0).tolist()), False) for each in points]
    return {"objects": [{**named(each.id, context.names), "box": each.box, "crowd": each.crowd} for each in objects]}


def _mask(value: object, context: LabelContext) -> Label:
    """An image of class numbers, or outlines of the objects of class 1."""
    if isinstance(value, str | Path):
        mask = _read_mask(Path(str(value).replace("\\", "/")), context)
    elif context.sample.photo:
        mask = np.zeros(context.sample.photo().shape[:2], np.uint8)
        for polygons in _outlines(value):
            cv2.fillPoly(mask, [polygon.round().astype(np.int32) for polygon in polygons], (1,))
    else:
        raise ValueError("outlines need a photo to lie on")
    return MaskAnswer(mask, context.names)


def _outlines(value: object) -> list[list[np.ndarray]]:
    """For each object, polygons as COCO writes them: x, y, x, y, and so on."""
    return [[np.reshape(polygon, (-1, 2)) for polygon in each] for each in msgspec.convert(value, _Outlines)]


def _read_mask(name: Path, context: LabelContext) -> np.ndarray:
    """PaddleSeg names it from the root of the data set, which holds the list or, further down, the photo."""
    roots = [context.file.parent, *(context.sample.path.absolute().parents if context.sample.path else ())]
    path = next((root / name for root in roots if (root / name).is_file()), None)
    if path is None:
        raise ValueError(f"there is no mask {str(name)[:200]!r}")
    reads(path)
    images.read_photo(path)  # for its checks; it would turn a palette's numbers into colours
    with Image.open(path) as file:
        mask = np.asarray(file)
    if mask.ndim == 3 and (mask[..., :3] == mask[..., :1]).all():
        mask = mask[..., 0]
    if mask.ndim != 2 or mask.dtype.kind == "f":
        raise ValueError(f"{path} has colours, where a mask has class numbers, as greys or in a palette")
    present = np.unique(mask).astype(int)
    largest = present[present != IGNORED_PIXEL].max(initial=0)
    if context.classes and largest >= context.classes:
        raise ValueError(f"{path} has class {largest}, but the model's are 0 to {context.classes - 1}")
    return mask.astype(np.int32)


# A parser raises ValueError, with the reason.
PARSERS: dict[str, Callable[[object, LabelContext], Label]] = {
    "classification": _class,
    "text_recognition": _text,
    "text_detection": _text_boxes,
    "ocr": _read_boxes,
    "detection": _objects,
    "segmentation": _mask,
    "table": _table,
    "keypoints": _people,
    "pose": _people,
    "sentence": lambda value, _: {"group": str(value)},
}

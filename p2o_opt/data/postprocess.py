"""What a toolkit's YAML says of the outputs: the task, and the parameters of its decoder."""

import math
from collections.abc import Callable
from typing import Any

from p2o_opt.data.transforms import mapping
from p2o_opt.inference.decoders.text_recognition import ALPHABETS

Parameter = bool | int | float | str | list[Any] | dict[str, Any]
UNKNOWN_DECODER = "unknown_decoder"  # the one parameter of a model whose outputs only the toolkit can read
_NOT_DETECTORS = ("HigherHRNet", "JDE", "FairMOT", "DeepSORT", "STGCN", "SOLOv2")  # values of `arch`
_EMBEDDINGS = ("NormalizeFeatures", "FaceFeatureNorm")
_NONE = (None, "", "null", "~", "None")


def _decoder(post: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Its name and its settings. PaddleOCR puts them side by side, and PaddleClas puts the settings under the name."""
    if "name" in post:
        if not isinstance(post["name"], str):
            raise ValueError("the name of the PostProcess is not text")
        return post["name"], post
    named = [key for key, value in post.items() if key[:1].isupper() and key != "SavePreLabel"]
    name = post.get("main_indicator", named[0] if named else "")
    return name, mapping(post.get(name))


def read_task(table: dict[str, Any]) -> tuple[str, dict[str, Parameter]]:
    """The task is empty if the YAML does not tell."""
    decoder, settings = _decoder(mapping(table.get("PostProcess")))
    paddlex_name = mapping(table.get("Global")).get("model_name", "")
    if decoder in ALPHABETS:
        return "text_recognition", {} if decoder == "CTCLabelDecode" else {"decoder": decoder}
    match decoder:
        case "DBPostProcess" | "DistillationDBPostProcess":
            defaults: dict[str, Parameter] = {"unclip_ratio": 2.0} if paddlex_name else {}
            numbers = _read(settings, _number, "thresh", "box_thresh", "unclip_ratio")
            words = _read(settings, _word, "score_mode", "box_type")
            return "text_detection", defaults | numbers | words | _read(settings, _flag, "use_dilation")
        case "TableLabelDecode":
            of_boxes: dict[str, Parameter] = {"boxes_in_photo": paddlex_name == "SLANet"} if paddlex_name else {}
            return "table", of_boxes | _read(settings, _flag, "merge_no_span_structure")
        case "ClsPostProcess":
            return "classification", {}
        case "Topk":
            return "classification", {"top_k": _count(settings["topk"])} if "topk" in settings else {}
        case "MultiLabelThreshOutput":
            threshold = _each(_number)(settings.get("threshold", "0.5"))
            return "classification", {"multi_label": True, "score_threshold": threshold}
        case name if name in _EMBEDDINGS:
            return "embedding", {}
        case name if name:
            return "", {UNKNOWN_DECODER: name}
    if table.get("arch") == "HRNet":
        return "keypoints", {}
    if _is_detectors(table):
        return "detection", _detector_parameters(table)
    if paddlex_name == "STFPM":
        return "segmentation", {"distance": True, "threshold": 0.01, "opening": 4}
    return "segmentation" if "Deploy" in table else "", {}


def _is_detectors(table: dict[str, Any]) -> bool:
    keys = {"arch", "draw_threshold", "layout_nms", "layout_unclip_ratio", "layout_merge_bboxes_mode"}
    return bool(table.keys() & keys) and table.get("arch") not in _NOT_DETECTORS


def _detector_parameters(table: dict[str, Any]) -> dict[str, Parameter]:
    nms = mapping(table.get("NMS"))
    return (
        _read(nms, _number, "nms_threshold")
        | _read(nms, _count, "keep_top_k")
        | _read({"score_threshold": table.get("draw_threshold")}, _each(_number), "score_threshold")
        | _read(table, _each(_count), "fpn_stride")
        | _read(table, _flag, "layout_nms")
        | _read(table, _each(_each(_number)), "layout_unclip_ratio")
        | _read(table, _each(_word), "layout_merge_bboxes_mode")
    )


def _read(table: dict[str, Any], parse: Callable[[Any], Any], *keys: str) -> dict[str, Any]:
    return {key: parse(table[key]) for key in keys if table.get(key) not in _NONE}


def _each(parse: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """For one value, a list of them, or one for each class."""

    def parse_all(value: Any) -> Any:
        if isinstance(value, dict):
            return {key if key == "default" else str(int(key)): parse(each) for key, each in value.items()}
        return list(map(parse, value)) if isinstance(value, list) else parse(value)

    return parse_all


def _number(text: str) -> float:
    if not (math.isfinite(number := float(text)) and 0 <= number < 2**31):
        raise ValueError(f"the setting {text} is out of range")
    return number


def _count(text: str) -> int:
    return -1 if text == "-1" else int(_number(text))


def _flag(text: str) -> bool:
    return text.lower() in ("true", "yes", "on", "1")


def _word(text: str) -> str:
    return text.strip()

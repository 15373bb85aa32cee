"""RapidOCR's settings for a bundle's text models. Its own defaults prepare photos differently, which costs accuracy."""

from collections.abc import Sequence

import numpy as np

from p2o_opt.deploy.manifest import Model, Pipeline
from p2o_opt.inference.decoders.text_detection import DEFAULTS
from p2o_opt.inference.preprocess import fixed_size, steps_at_size
from p2o_opt.inference.steps import Decode, FitText, LimitSide, Normalize, Pad, ScaleLine, Step

NAME = "rapidocr.json"
_DIRECTION_SIZE = (48, 192)
_USUAL_SIDE = 736  # RapidOCR cannot go by the size of the text

Settings = dict[str, object]


def rapidocr_settings(models: Sequence[Model], pipeline: Pipeline | None) -> tuple[Settings, list[str]]:
    """The `params` of RapidOCR 3 for the models of one profile, and the names of those that it cannot feed."""
    by_name = {model.name: model for model in models}
    if pipeline:
        parts = {"Det": pipeline.detector, "Cls": pipeline.classifier, "Rec": pipeline.recognizer}
    elif len(models) == 1 and models[0].task in ("text_detection", "text_recognition") and models[0].preprocessing:
        parts = {"Det" if models[0].task == "text_detection" else "Rec": models[0].name}
    else:
        return {}, []
    settings: Settings = {}
    if pipeline:
        settings = {
            "Global.text_score": pipeline.drop_score,
            "Global.use_cls": False,
            "Cls.cls_thresh": pipeline.cls_thresh,
        }
    unfit = []
    for section, name in parts.items():
        if name is None:
            continue
        own = {"Det": _detector, "Cls": _classifier, "Rec": _recognizer}[section](by_name[name])
        if own is None:
            unfit.append(name)
        else:
            settings |= {f"{section}.model_path": by_name[name].file, **own}
    usable = all(name not in unfit for section, name in parts.items() if section != "Cls")
    return settings if usable else {}, unfit


def _steps(model: Model) -> list[Step]:
    """Those after decoding, if RapidOCR's BGR floats suit the model."""
    if model.preprocessing is None or [(each.dtype, len(each.shape)) for each in model.inputs] != [("float32", 4)]:
        return []
    decode, *steps = steps_at_size(model.preprocessing.parsed(), fixed_size(model.inputs[0]))
    return steps if decode == Decode("BGR") and model.inputs[0].shape[1] == 3 else []


def _detector(model: Model) -> Settings | None:
    match _steps(model):
        case [LimitSide(limit, "max" | "min" as kind) as step, Normalize(mean, std, scale)]:
            decoding = {f"Det.{key}": model.task_parameters.get(key, default) for key, default in DEFAULTS.items()}
            del decoding["Det.scene_scale"]
            if decoding.pop("Det.box_type") != "quad":
                return None
            return decoding | {
                "Det.max_candidates": 100_000,  # or it drops the top of a dense table
                "Det.limit_side_len": _USUAL_SIDE if isinstance(step, FitText) else limit,
                "Det.limit_type": kind,
                "Det.mean": (np.resize(mean, 3) / (255 * scale)).round(8).tolist(),
                "Det.std": (np.resize(std, 3) / (255 * scale)).round(8).tolist(),
                "Global.max_side_len": 100_000,  # or it shrinks a large photo once more, ahead of the detector
                "Global.width_height_ratio": -1,  # or it pads a wide one
            }
    return None


def _line_size(model: Model) -> tuple[int, int] | None:
    """The size of PaddleOCR's line of text, if that is what the model takes."""
    match _steps(model):
        case [ScaleLine(size), Normalize(mean, std, scale), Pad(fill=(0,))] if {*mean, *std} == {0.5}:
            return size if np.isclose(scale, 1 / 255) else None
    return None


def _classifier(model: Model) -> Settings | None:
    if _line_size(model) != _DIRECTION_SIZE:
        return None
    return {"Global.use_cls": True, "Cls.cls_batch_num": 1}


def _recognizer(model: Model) -> Settings | None:
    size = _line_size(model)
    if size is None or fixed_size(model.inputs[0])[1] or not model.dictionary:
        return None
    return {"Rec.rec_img_shape": [3, *size], "Rec.rec_batch_num": 1}  # a batch is padded to its widest line

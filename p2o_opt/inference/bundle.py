"""A bundle's folder, on the device. Only `reader` needs OpenCV."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from .cores import has_fp16_cores
from .engines.native import EngineError, NativeEngine, format_of
from .engines.onnxruntime import OnnxruntimeEngine
from .golden import compare
from .providers import CPU, ProviderError, checked_session, fallback_notes, short_name

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    import onnxruntime as ort

    from .engines import Engine
    from .model import Model
    from .predictor import Predictor

    Entry = Mapping[str, Any]  # of the manifest's `models`


class CannotLoad(Exception):
    """A model does not load on this machine. That of another profile may."""


class NoFp16(CannotLoad):
    """The model is for CPUs with fp16 arithmetic."""


def variant_of(file: str) -> str:
    """The folder of a model's profile, such as `arm` or `arm-fp16`."""
    return file.partition("/")[0]


def variants_of(manifest: Mapping[str, Any], profile: str | None = None) -> list[str]:
    """The folders of one profile, which may be named by its folder, or else of all."""
    variants = list(dict.fromkeys(variant_of(model["file"]) for model in manifest["models"]))
    wanted = (profile or "").lower().replace(":", "-")
    if wanted in variants:
        return [wanted]
    chosen = [variant_of(model["file"]) for model in manifest["models"] if wanted in ("", model["profile"].lower())]
    if not chosen:
        raise ValueError(f"the bundle has no profile {profile!r}. It has: {', '.join(variants)}")
    return list(dict.fromkeys(chosen))


def chosen_models(manifest: Mapping[str, Any], variant: str, name: str | None) -> dict[str, Entry]:
    """The one model of a variant that answers, under "model"; or those of its pipeline, each under its role."""
    models = {model["name"]: model for model in manifest["models"] if variant_of(model["file"]) == variant}
    if name is None and manifest["chain"]:
        names = {role: manifest["chain"][role] for role in ("detector", "classifier", "recognizer")}
        if set(names.values()) - {None} <= models.keys():
            return {role: models[each] for role, each in names.items() if each is not None}
    if name is None and _pose_pair(models):
        return _pose_pair(models)
    if name is None and len(models) == 1:
        name = next(iter(models))
    if name not in models:
        raise ValueError(f"the bundle has the models {', '.join(models)}. Choose one with --model")
    return {"model": models[name]}


def _pose_pair(models: Mapping[str, Entry]) -> dict[str, Entry]:
    """A detector of people and a keypoint model, if there is one of each."""
    from .pose import person_class

    detectors, posers = (
        [each for each in models.values() if each["task"] == task] for task in ("detection", "keypoints")
    )
    if len(detectors) != 1 or len(posers) != 1 or person_class(detectors[0]["labels"]) is None:
        return {}
    return {"detector": detectors[0], "keypoints": posers[0]}


def joined(predictors: Mapping[str, Any], manifest: Mapping[str, Any], threads: int = 1) -> Predictor:
    """What answers, given a predictor for each of `chosen_models`."""
    from .ocr import OcrPipeline
    from .pose import PosePipeline

    if "model" in predictors:
        return predictors["model"]
    if "keypoints" in predictors:
        return PosePipeline(predictors["detector"], predictors["keypoints"])
    stages = predictors["detector"], predictors.get("classifier"), predictors["recognizer"]
    chain = manifest["chain"]
    return OcrPipeline(*stages, chain["cls_thresh"], chain["drop_score"], chain["squeeze"], threads)


def threads_in_role(role: str, threads: int) -> int:
    """An OCR pipeline gives each line to one thread, which scales better than the threads within so small a run."""
    return 1 if role in ("classifier", "recognizer") else threads


class Bundle:
    """`minimal` takes the .ort files. What the caller should know of the sessions gathers in `notes`."""

    def __init__(
        self,
        folder: str | Path,
        provider: str = CPU,
        settings: Mapping[str, str] | None = None,
        threads: int = 0,
        minimal: bool = False,
    ) -> None:
        self.folder, self.minimal = Path(folder), minimal
        self.provider, self.settings, self.threads = provider, settings, threads
        self.manifest = json.loads((self.folder / "manifest.json").read_bytes())
        self.models: Sequence[Entry] = self.manifest["models"]
        self.variants = variants_of(self.manifest)
        self.notes: list[str] = []

    def check(self, model: Entry) -> str:
        """Run a model on its golden input, and say how near the outputs are. Raises if they are not."""
        for name, promised in self.manifest["files"].items():
            if Path(name).parent == Path(model["file"]).parent and _digest(self.folder / name) != promised["sha256"]:
                raise ValueError(f"{name} has changed; copy the bundle again")
        with np.load(self.folder / model["golden"]["file"]) as golden:
            return compare(list(self.engine(model).run(self._golden_feed(model)).values()), golden, model)

    def reader(self, profile: str | None = None, name: str | None = None) -> Model:
        """A function from a photo to its answer, by the first profile that loads here and by its pipeline, if any."""
        *earlier, last = variants_of(self.manifest, profile)
        for variant in earlier:
            try:
                return self._reader(variant, name)
            except CannotLoad as error:
                self.notes.append(f"The next profile is used in place of {variant}: {error}")
        return self._reader(last, name)

    def engine(self, model: Entry, role: str = "") -> Engine:
        if not format_of(model["file"]):
            return OnnxruntimeEngine(self.session(model, role))
        if self.minimal or short_name(self.provider) != "cpu":
            raise CannotLoad("it is no ONNX model, so it takes neither --ort nor --provider")
        try:
            return NativeEngine(self.folder / model["file"], threads_in_role(role, self.threads))
        except EngineError as error:
            raise CannotLoad(str(error)) from error

    def session(self, model: Entry, role: str = "") -> ort.InferenceSession:
        form = model["ort"] if self.minimal else model
        if model["needs_fp16_cores"] and not has_fp16_cores():
            raise NoFp16("this CPU has no fp16 arithmetic, which the model needs")
        if form is None:
            raise CannotLoad("it has no .ort file; package it with --ort")
        path, feed = self.folder / form["file"], self._golden_feed(model)
        try:
            session, nodes = checked_session(
                path, feed, self.provider, self.settings, threads_in_role(role, self.threads)
            )
        except ProviderError as error:
            raise CannotLoad(str(error)) from error
        except Exception as error:  # onnxruntime's errors share no base class
            raise CannotLoad(f"it does not load (it needs onnxruntime {form['min_onnxruntime']}+): {error}") from error
        self.notes += fallback_notes(nodes, self.provider, form["file"])
        return session

    def _golden_feed(self, model: Entry) -> dict[str, np.ndarray]:
        with np.load(self.folder / model["golden"]["file"]) as golden:
            return {port["name"]: golden["in:" + port["name"]] for port in model["inputs"]}

    def _reader(self, variant: str, name: str | None) -> Model:
        from .model import Model

        models = chosen_models(self.manifest, variant, name)
        predictors = {role: self._predictor(model, role) for role, model in models.items()}
        return Model(joined(predictors, self.manifest, self.threads), self.threads)

    def _predictor(self, model: Entry, role: str) -> Predictor:
        from .predictor import ModelPredictor
        from .steps import from_json
        from .tokens import TextPredictor, Tokenizer

        inputs: list[Any] = [SimpleNamespace(**port) for port in model["inputs"]]
        if model.get("tokenizer"):
            tokenizer = Tokenizer((self.folder / model["tokenizer"]).read_bytes().decode(), inputs)
            engine = self.engine(model)
            return TextPredictor(engine, tokenizer, model["task"], model["task_parameters"], model["labels"])
        if model["preprocessing"] is None:
            raise ValueError(f"nothing says how to prepare a photo for {model['file']}. Package it with --preset")
        labels = model["labels"]
        if model["task"] in ("text_recognition", "table") and model["dictionary"]:
            labels = (self.folder / model["dictionary"]).read_bytes().decode().split("\n")[:-1]
        if model["preprocessing"]["unknown_steps"]:
            unknown = ", ".join(model["preprocessing"]["unknown_steps"])
            raise ValueError(f"photos for {model['file']} need the unknown steps {unknown}. Package it with --preset")
        return ModelPredictor(
            self.engine(model, role),
            inputs,
            [from_json(step) for step in model["preprocessing"]["steps"]],
            model["task"],
            model["task_parameters"],
            labels,
        )


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        for block in iter(lambda: file.read(1 << 20), b""):
            digest.update(block)
    return digest.hexdigest()

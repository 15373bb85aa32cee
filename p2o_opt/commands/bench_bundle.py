"""`bench BUNDLE --data PHOTOS`: the time from a photo to its answer, by stage, on this machine or on a board."""

import itertools
import json
import math
import shutil
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from p2o_opt import inference
from p2o_opt.commands.loading import sentence
from p2o_opt.deploy import bundle, manifest
from p2o_opt.errors import InputError
from p2o_opt.files import StrPath, as_text, os_errors
from p2o_opt.inference.bundle import variant_of, variants_of
from p2o_opt.inference.photos import PhotoFile, find_photos
from p2o_opt.runtime import measure, stages
from p2o_opt.runtime.devices import Device, DeviceError, find_device
from p2o_opt.runtime.results import Limits, System
from p2o_opt.workflow.monitor import Monitor, Progress

_MOST_PHOTOS = 100


class Stage(Struct, frozen=True):
    name: str  # "file", each model and the work before it, and "answer"
    ms: float  # the mean for a photo, so that the stages add up
    runs: float  # of a model, for each photo


class PhotoTimes(Struct, frozen=True):
    profile: str
    threads: int
    task: str
    photos: int
    load_ms: float
    mean_ms: float
    p50_ms: float
    p90_ms: float
    peak_bytes: int | None  # of the whole process
    stages: list[Stage]


class BundleBenchmark(Struct, frozen=True):
    """What `bench_bundle` tells its caller. The fields are the keys of `--json`."""

    device: str
    system: System
    results: list[PhotoTimes]
    warnings: list[str]
    version: int = 1
    regressions: list[str] = []


def bench_bundle(
    path: StrPath,
    data: StrPath,
    *,
    profile: str | None = None,
    name: str | None = None,
    threads: int | Sequence[int] = 1,
    provider: str = "cpu",
    provider_options: Mapping[str, str] | None = None,
    device: str | None = None,
    python: str | None = None,
    timeout: float = 600,
    limits: Limits | None = None,
    progress: Progress | None = None,
) -> BundleBenchmark:
    """Each profile and count of threads has its own process. Our inference/ runs there, never the bundle's copy."""
    counts, target = [threads] if isinstance(threads, int) else threads, find_device(device, python, timeout)
    with os_errors(), tempfile.TemporaryDirectory(prefix="p2o-opt-") as staging:
        bundle.verify_bundle(Path(path))
        described = msgspec.to_builtins(bundle.read_manifest(Path(path)))
        try:
            variants, (photos, warnings) = variants_of(described, profile), find_photos([Path(data)])
        except ValueError as error:
            raise InputError(sentence(error)) from error
        target.check_python()
        job = {"name": name, "provider": provider, "options": dict(provider_options or {}), "timeout": timeout}
        _stage(Path(staging), Path(path), described, variants, photos[:: math.ceil(len(photos) / _MOST_PHOTOS)], job)
        cases, found = list(itertools.product(variants, counts)), []
        with target.holding(Path(staging), {}) as folder:
            for done, (variant, count) in enumerate(cases):
                Monitor(progress).progress("Timing", done, len(cases))
                answer = _answer(target, folder, variant, count)
                if "skipped" in answer:
                    warnings.append(f"{variant} is not timed on {target.name}: {answer['skipped']}.")
                else:
                    found.append((variant, count, answer["value"]))
    if not found:
        raise InputError(f"{warnings[-1]} Name a --device that loads it.")
    warnings += [note for *_, value in found for note in value["notes"]]
    system = msgspec.convert(found[0][2]["system"], System)
    results, over = [_times(*each) for each in found], list[str]()
    for each in results:
        over += (limits or Limits()).breaches(f"{each.profile} (threads {each.threads})", each.load_ms, each.peak_bytes)
    return BundleBenchmark(target.name, system, results, list(dict.fromkeys(warnings)), regressions=over)


def _stage(
    folder: Path,
    path: Path,
    described: Mapping[str, Any],
    variants: Sequence[str],
    photos: Sequence[PhotoFile],
    job: Mapping[str, object],
) -> None:
    """Write the program, the job, and an archive of the models and the photos."""
    package = Path(inference.__file__).parent.parent
    with zipfile.ZipFile(folder / "stages.pyz", "w", strict_timestamps=False) as program:
        program.write(stages.__file__, "__main__.py")
        program.writestr("p2o_opt/__init__.py", "")
        program.writestr("p2o_opt/runtime/__init__.py", "")
        for source in [*(package / "inference").rglob("*.py"), Path(measure.__file__)]:
            program.write(source, source.relative_to(package.parent))
    numbered = {file: f"photos/{index}" for index, file in enumerate(dict.fromkeys(photo.path for photo in photos))}
    with zipfile.ZipFile(folder / "work.zip", "w", strict_timestamps=False) as work:
        work.writestr(f"bundle/{manifest.NAME}", json.dumps(described))
        with bundle.opened(path) as files:
            for name in described["files"]:
                if variant_of(name) in variants and (opener := files[name]):
                    with opener() as stored, work.open(f"bundle/{name}", "w", force_zip64=True) as copy:
                        shutil.copyfileobj(stored, copy)
        for file, name in numbered.items():
            work.write(file, name)
    listed = [(numbered[photo.path], photo.page, as_text(str(photo))) for photo in photos]
    (folder / "job.json").write_bytes(json.dumps({**job, "photos": listed}).encode())


def _answer(target: Device, folder: str, variant: str, threads: int) -> dict[str, Any]:
    printed = target.run([target.python, f"{folder}/stages.pyz", f"{folder}/job.json", variant, str(threads)])
    try:
        answer = json.JSONDecoder().raw_decode(printed.rsplit("\n" + measure.MARK, 1)[1])[0]
    except (IndexError, ValueError):
        raise DeviceError(f"No answer came from {target.name}: {printed.strip()[-300:]!r}. {target.advice}") from None
    if "failure" in answer:
        raise InputError(f"{variant} gives no answer on {target.name}: {answer['failure'].rstrip('.')}.")
    return answer


def _times(variant: str, threads: int, value: Mapping[str, Any]) -> PhotoTimes:
    p50, p90 = np.percentile(value["times"], [50, 90]).tolist()
    return PhotoTimes(
        profile=variant,
        threads=threads,
        task=value["task"],
        photos=len(value["times"]),
        load_ms=value["load_ms"],
        mean_ms=float(np.mean(value["times"])),
        p50_ms=p50,
        p90_ms=p90,
        peak_bytes=value["peak_bytes"],
        stages=msgspec.convert(value["stages"], list[Stage]),
    )


def table(benchmark: BundleBenchmark) -> list[list[str]]:
    """A column for each result, and a row for each stage. Times are in milliseconds."""
    results = benchmark.results
    by_name = [{stage.name: stage for stage in result.stages} for result in results]
    rows = [["profile", *(each.profile for each in results)], ["threads", *(str(each.threads) for each in results)]]
    for name in dict.fromkeys(itertools.chain(*by_name)):
        rows.append([name, *(_cell(own[name]) if name in own else "" for own in by_name)])
    for title, field in (("a photo", "mean_ms"), ("p50", "p50_ms"), ("p90", "p90_ms"), ("load", "load_ms")):
        rows.append([title, *(f"{getattr(each, field):.1f}" for each in results)])
    return [*rows, ["peak MB", *(f"{each.peak_bytes / 1e6:.0f}" if each.peak_bytes else "" for each in results)]]


def _cell(stage: Stage) -> str:
    return f"{stage.ms:.1f}" if stage.runs in (0, 1) else f"{stage.ms:.1f} in {stage.runs:.1f} runs"

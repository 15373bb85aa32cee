"""The four steps of which every command is made: load, build, evaluate, write."""

from pathlib import Path

from p2o_opt.data import metadata
from p2o_opt.exporter.locate import locate
from p2o_opt.files import StrPath, staged
from p2o_opt.graph.model import save
from p2o_opt.graph.plugins import plugins
from p2o_opt.profiles.schema import Profile
from p2o_opt.runtime.releases import require_release
from p2o_opt.stages.baseline import Baseline
from p2o_opt.stages.candidate import Candidate
from p2o_opt.stages.checks import check_file
from p2o_opt.stages.clock import Clock
from p2o_opt.stages.measurement import Measurement, measured
from p2o_opt.stages.monitor import Monitor
from p2o_opt.stages.optimization import optimized
from p2o_opt.stages.options import ModelOptions
from p2o_opt.stages.precision import settled
from p2o_opt.stages.quantization import quantized
from p2o_opt.stages.source import has_photos, read_baseline, with_samples
from p2o_opt.targets.legalize import require_legal, require_shapes
from p2o_opt.tune.auto import tuned


def load(
    model: StrPath,
    options: ModelOptions,
    calib: StrPath | None = None,
    data: StrPath | None = None,
    for_photos: bool = False,
) -> Baseline:
    """The model as baseline ONNX, with its configuration and its samples."""
    with locate(Path(model), options.weights_path) as files:
        baseline = read_baseline(str(model), files, options, for_photos or has_photos(calib, data))
    return with_samples(baseline, calib, data)


def build(baseline: Baseline, profile: Profile, monitor: Monitor | None = None) -> Candidate:
    """The model for one profile, in memory. Its float graph is verified against the baseline."""
    monitor = monitor or Monitor()
    monitor.reached("baseline", baseline.model)
    require_shapes(baseline.model, profile, baseline.image_size)
    if profile.precision == "auto":
        candidate = tuned(baseline, profile, monitor)
    else:
        candidate = quantized(optimized(baseline, settled(profile, baseline), monitor), monitor)
    require_legal(candidate.model, profile, baseline.image_size)
    if profile.onnxruntime:
        require_release(candidate.model, profile.onnxruntime)
    return candidate


def evaluate(candidate: Candidate, device: str | None = None) -> Measurement:
    """What a precision below float32 cost and gained."""
    if candidate.quantized is None:
        return Measurement()
    return measured(candidate, candidate.quantized, Clock(candidate.profile, device))


def write(candidate: Candidate, path: Path) -> int:
    """The file appears only once it has been checked, loaded and run. Returns its size."""
    metadata.attach(candidate.model, candidate.baseline.config, candidate.profile.name)
    with staged(path) as draft:
        size = sum(file.stat().st_size for file in save(candidate.model, draft))
        if not plugins(candidate.model):  # which neither ONNX's checker nor onnxruntime knows
            check_file(draft, candidate.baseline.reference.feeds)
    return size

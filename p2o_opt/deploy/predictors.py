"""A loaded model in the form that inference/ runs."""

from pathlib import Path

from p2o_opt.data.options import PRESETS
from p2o_opt.errors import InputError
from p2o_opt.inference.predictor import Predictor
from p2o_opt.runtime.session import Session
from p2o_opt.stages.baseline import Baseline


def predictor(baseline: Baseline, export: Path | None = None) -> Predictor:
    """An `export` of the model runs in its place."""
    preprocessing, task = baseline.config.preprocessing, baseline.task
    if preprocessing is None:
        raise InputError(
            f"{baseline.source} has no inference.yml that says how to prepare a photo. "
            f"Give --preset ({', '.join(PRESETS)}); or --mean, --std, --channels and --resize."
        )
    session = Session(export or baseline.model)
    return Predictor(
        lambda feed: list(session.run(feed).values()),
        baseline.inputs,
        preprocessing.parsed(),
        task.name,
        task.parameters,
        task.labels,
    )

"""A loaded model in the form that inference/ runs."""

from p2o_opt.data.options import PRESETS
from p2o_opt.errors import InputError
from p2o_opt.inference.engines import Engine
from p2o_opt.inference.predictor import ModelPredictor
from p2o_opt.runtime.session import Session
from p2o_opt.workflow.baseline import Baseline


def predictor(baseline: Baseline, engine: Engine | None = None) -> ModelPredictor:
    """An `engine`, with an export of the model, runs in its place."""
    preprocessing, task = baseline.config.preprocessing, baseline.task
    if preprocessing is None:
        raise InputError(
            f"{baseline.source} has no inference.yml that says how to prepare a photo. "
            f"Give --preset ({', '.join(PRESETS)}); or --mean, --std, --channels and --resize."
        )
    return ModelPredictor(
        engine or Session(baseline.model),
        baseline.inputs,
        preprocessing.parsed(),
        task.name,
        task.parameters,
        task.labels,
    )

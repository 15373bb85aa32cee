"""A loaded model in the form that inference/ runs."""

from p2o_opt.data.sentences import tokenizer_for
from p2o_opt.errors import InputError
from p2o_opt.inference.engines import Engine
from p2o_opt.inference.predictor import ModelPredictor
from p2o_opt.inference.tokens import TextPredictor
from p2o_opt.workflow.baseline import Baseline
from p2o_opt.workflow.load import no_preprocessing


def predictor(baseline: Baseline, engine: Engine | None = None) -> ModelPredictor:
    """An `engine`, with an export of the model, runs in its place."""
    preprocessing, task = baseline.config.preprocessing, baseline.task
    if preprocessing is None:
        raise no_preprocessing(baseline)
    if preprocessing.refusal:
        raise InputError(preprocessing.refusal)
    engine = engine or baseline.engine()
    return ModelPredictor(engine, baseline.inputs, preprocessing.parsed(), task.name, task.parameters, task.labels)


def text_predictor(baseline: Baseline, engine: Engine) -> TextPredictor:
    task, tokenizer = baseline.task, tokenizer_for(baseline.config.tokenizer, baseline.inputs)
    return TextPredictor(engine, tokenizer, task.name, task.parameters, task.labels)

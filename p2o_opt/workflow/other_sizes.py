"""A file in a lower precision, on other sizes than it was calibrated on. It must take what its source takes."""

import functools
import math

import numpy as np

from p2o_opt.data.resized import large_feeds
from p2o_opt.data.samples import Feed, Sample
from p2o_opt.errors import InputError, VerificationError
from p2o_opt.evaluation.decisions import after_decisions
from p2o_opt.evaluation.measures import Answers, Subject, TensorError
from p2o_opt.evaluation.reference import sizes_of
from p2o_opt.graph.work import work
from p2o_opt.inference.engines.onnxruntime import OnnxruntimeEngine
from p2o_opt.profiles.accuracy import Accuracy
from p2o_opt.runtime.session import Session
from p2o_opt.workflow.baseline import Baseline

_MOST_WORK = 6e9  # multiply-adds for the large input
_MOST_ELEMENTS, _MOST_TIMES = 1 << 21, 256  # of the large input, outright and beside the sample that it repeats
_ERROR_GROWTH = 4  # from that sample to the large input
_SILENCE = 1.0  # the least energy of an output


class OtherSizeError(VerificationError):
    def __init__(self, feed: Feed, finding: object) -> None:
        super().__init__(f"with {sizes_of(feed)}, which its source takes: {finding}")


def check_other_sizes(baseline: Baseline, subject: Subject, for_onnxruntime: bool = True) -> None:
    """Raises OtherSizeError. Any other engine may crash on the smallest sizes, so it gets only the large one."""
    reference = baseline.reference
    decided = after_decisions(reference.model)
    takes_any_size = for_onnxruntime and isinstance(subject.engine, Session | OnnxruntimeEngine)
    for feed, answer in reference.at_other_sizes.pairs if takes_any_size else ():
        try:
            _check_form(subject.engine.run(feed), {name: x for name, x in answer.items() if name not in decided})
        except VerificationError as error:
            raise OtherSizeError(feed, error) from error
    if reference.feeds and (large := _large(baseline, reference.feeds[0])):
        _check_error(baseline, subject, reference.feeds[0], large)


def _check_form(outputs: Feed, wanted: Feed) -> None:
    """A sliver of a sample is mostly border, so its error says nothing of the model."""
    for name, want in wanted.items():
        if isinstance(want, np.ndarray) and (got := outputs.get(name)) is not None:
            if got.shape != want.shape:
                raise VerificationError(f"the output {name!r} has the shape {list(got.shape)}, not {list(want.shape)}")
            if want.dtype.kind == "f" and np.isfinite(want).all() and not np.isfinite(got).all():
                raise VerificationError(f"the output {name!r} has NaN or infinity")


def _large(baseline: Baseline, like: Feed) -> Feed | None:
    cost, size = functools.partial(_work, baseline), sum(array.size for array in like.values())
    if next(large_feeds(baseline.inputs, like, _MOST_ELEMENTS), None) is None:
        return None
    most = min(_MOST_ELEMENTS, size * min(_MOST_TIMES, _MOST_WORK / max(cost(like), 1)))
    return next((feed for feed in large_feeds(baseline.inputs, like, most) if cost(feed) <= _MOST_WORK), None)


def _work(baseline: Baseline, feed: Feed) -> float:
    return work(baseline.model, {name: array.shape for name, array in feed.items()})


def _check_error(baseline: Baseline, subject: Subject, usual: Feed, large: Feed) -> None:
    measure = TensorError(Answers(baseline.model), _SILENCE)
    try:
        error = measure.loss(subject, [Sample("made larger", large.copy)]).points
    except InputError:  # the source does not take it
        return
    except VerificationError as failure:
        raise OtherSizeError(large, failure) from failure
    if error <= Accuracy().error_budget:
        return
    before = measure.loss(subject, [Sample("that verification used", usual.copy)]).points
    if not error <= _ERROR_GROWTH * before:
        finding = f"its error grows from {before:.2g} to {error:.2g}" if math.isfinite(error) else "it overflows"
        raise OtherSizeError(large, finding)

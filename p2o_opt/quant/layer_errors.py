"""Where in a model a lower precision errs."""

from collections.abc import Iterable

import onnx_ir as ir

from p2o_opt.data.samples import Feed
from p2o_opt.evaluation.departure import paired
from p2o_opt.evaluation.difference import difference
from p2o_opt.graph.model import named_values
from p2o_opt.quant.int8.placement import useful_range


def tensor_errors(reference: ir.Model, model: ir.Model, names: Iterable[str], feed: Feed) -> dict[str, float]:
    """The error of each named tensor that both models have, over the values that its consumers can tell apart."""
    values, ours = named_values(reference), named_values(model)
    shared = [name for name in names if name in ours and name in values and ours[name].dtype == values[name].dtype]
    errors = {}
    for name, got, want in paired(
        reference, model, feed, [n for n in shared if ours[n].producer() and values[n].producer()]
    ):
        span = useful_range(values[name])
        errors[name] = difference(got.clip(*span), want.clip(*span)).rms()
    return errors

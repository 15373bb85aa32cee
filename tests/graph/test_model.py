import gc
import weakref

from p2o_opt.graph.layers import layer, refill
from p2o_opt.graph.model import through_proto, tidy
from tests.graphs import build


def test_a_weight_that_is_replaced_after_a_library_ran_is_freed():
    model = through_proto(build(lambda g, x: g.conv(x, 32, 3)), lambda proto: proto)
    (conv,) = model.graph
    weight = weakref.ref(layer(conv).weight)
    assert weight() is not None
    refill(conv, layer(conv).scale_outputs(layer(conv).weight[:, 0, 0, 0]))
    tidy(model)
    gc.collect()
    assert weight() is None

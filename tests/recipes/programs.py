"""What a program's file says apart from its operators: names, and operands that are overwritten."""

import numpy as np
import paddle

from tests.recipes.record import case, floats, weight


@case(relu_3=floats(6), only="pir")
def named_like_a_result(relu_3):
    """PIR's results have numbers and no names. These two names are what the reader would make up for two of them."""
    ones = paddle.create_parameter([6], "float32", name="tanh_4", default_initializer=paddle.nn.initializer.Constant(1))
    return paddle.tanh(paddle.nn.functional.relu(relu_3)) + relu_3 + ones


@case(x=floats(6), only="pir")
def where_in_place(x):
    condition, doubled = x > 0, x * 2
    chosen = paddle._C_ops.where_(condition, doubled, x * 5)
    return [paddle.where(condition, chosen, x), doubled + chosen]


@case(x=floats(6), only="pir")
def rounding_keeps_its_input(x):
    y, scale = x * 2, weight(np.float32([2.0]))
    rounded = paddle._C_ops.fake_quantize_dequantize_moving_average_abs_max_(y, scale, scale, scale, 0.9, 3, True, 1)
    return rounded[0] + y

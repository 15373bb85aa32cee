"""Write contributing/paddle-lite.md: what stands for each of Paddle-Lite's graph passes."""

from pathlib import Path

from tests.optimize.examples import EXAMPLES

PAGE = Path(__file__).parent.parent / "contributing/paddle-lite.md"

# Lite's pass, then our examples of its effect (tests/optimize/examples.py) or a case under tests/cases, then a remark.
REWRITES = """
op_transformation_pass | ops/legacy_conv2d_transpose_depthwise | Both become ConvTranspose.
adaptive_1x1_pool2d_convert_global_pass | ops/pir_pool2d_global_dynamic | It becomes a global pool.
identity_dropout_eliminate_pass | ops/pir_dropout_upscale | No node, or a Mul for `downgrade_in_infer`.
assign_value_calc_offline_pass | ops/pir_assign_value_constants | It becomes a constant.
fix_mismatched_precision_pass | ops/pir_multiclass_nms3_index | Types follow from the operator, not from the file.
ssd_boxes_calc_offline_pass | ops/pir_prior_box_flip_clip | Constants, where the sizes are static.
__xpu__bigru_fuse_pass | ops/legacy_rnn_lstm_bidirectional_two_layers | A two-way `rnn` is one node. Lite's own pattern is of LoD operators.
lite_unsqueeze2_pad3d_squeeze2_fuse_pass | pad_in_five_dimensions |
remove_scale1_pass identity_scale_eliminate_pass | scale_by_one | Only for exactly 1 and 0.
elementwise_mul_constant_eliminate_pass | multiply_by_ones |
remove_tf_redundant_ops_pass lite_flatten_fc_fuse_pass | reshape_chain |
lite_conv_bn_fuse_pass | conv_batch_norm transposed_conv_batch_norm |
lite_conv_elementwise_fuse_pass | conv_bias |
lite_conv_scale_fuse_pass __xpu__conv2d_affine_channel_fuse_pass | conv_scale |
lite_conv_activation_fuse_pass | conv_bias hard_swish conv_hard_swish | The activation ends up next to the Conv, where runtimes fuse it.
lite_conv_elementwise_tree_fuse_pass __xpu__conv2d_fuse_pass | conv_residual | Conv, Add and Relu end up in a row, which onnxruntime runs as one kernel.
lite_elementwise_activation_fuse_pass | conv_residual | ONNX has no fused form. In int8, the rounding takes the Relu in.
lite_conv_conv_fuse_pass | conv_then_pointwise |
lite_squeeze2_matmul_fuse_pass | squeeze_then_linear |
lite_reshape2_matmul_fuse_pass | computed_reshape fully_connected |
lite_matmul_fuse_pass | transposed_product |
lite_fc_fuse_pass lite_matmul_element_add_fuse_pass __xpu__fc_fuse_pass | fully_connected | Above rank 2, MatMul and Add stay.
lite_fc_prelu_fuse_pass | uniform_prelu |
lite_shuffle_channel_fuse_pass | shuffle_then_conv conv_then_shuffle shuffle_and_split | With no convolution beside it, it becomes a Gather on x86.
lite_transpose_softmax_transpose_fuse_pass | softmax_between_transposes |
lite_interpolate_fuse_pass | computed_resize |
lite_scales_fuse_pass lite_elementwise_scale_fuse_pass | scales_in_a_row |
lite_scaleacts_fuse_pass | scale_across_activation |
lite_scale_activation_fuse_pass | clipped_scale |
lite_instance_norm_activation_fuse_pass | instance_norm_scale | ONNX has no form with the activation.
control_flow_op_unused_inputs_and_outputs_eliminate_pass | unread_branch_result unread_loop_value |
lite_greater_than_cast_fuse_pass | casts_in_a_row | One Cast stays, as Greater gives bool.
__xpu__graph_dedup_pass | common_subexpression |
__xpu__multi_encoder_fuse_pass | attention_scale layer_norm gelu | Attention stays in standard operators: see below.
__xpu__multi_encoder_slice_link_fuse_pass | first_token |
__xpu__softmax_topk_fuse_pass | softmax_argmax softmax_topk | For the largest only: further down, probabilities underflow to ties.
__xpu__generate_sequence_fuse_pass | position_ids |
__xpu__squeeze_excitation_fuse_pass | squeeze_excite gate_with_shortcut |
__xpu__dynamic_lstm_fuse_pass | projected_lstm |
__xpu__max_pooling_pad_zero_detect_fuse_pass | pad_max_pool | In reverse: the Pad goes into the pool.
fill_range_fuse_pass range_calc_offline_pass | constant_range |
__xpu__multi_softmax_fuse_pass | | Not done: see below.
p_norm_fill_constant_max_div_fuse_pass | | No exact form: LpNormalization has no epsilon.
"""

QUANTIZATION = """
lite_quant_dequant_fuse_pass | Each of Paddle's forms becomes QDQ with its trained scales.
weight_quantization_preprocess_pass | A weight-only layer keeps its integers, and a step for each channel.
post_quant_dynamic_pass | `--precision int8-weights`.
fp16_attribute_pass | `--precision fp16`.
quantized_op_attributes_inference_pass | A layer's result takes the next trained grid, else its `out_threshold`.
quantization_parameters_propagation_pass | Grids pass through reshapes, MaxPool and nearest Resize.
restrict_quantized_op_with_same_input_output_scale_pass | Not needed: onnxruntime and the HTP rescale a Concat's inputs.
x86_int8_attribute_pass | Activations become uint8 with zero point 128 and the same step.
"""

OTHERS = {
    "The runtime's own work, which onnxruntime does when it loads a model": """
        static_kernel_pick_pass variable_place_inference_pass type_target_cast_pass generate_program_pass
        io_copy_kernel_pick_pass runtime_context_assign_pass type_precision_cast_pass type_layout_cast_pass
        memory_optimize_pass lite_inplace_fuse_pass control_flow_op_shared_inputs_and_outputs_place_sync_pass""",
    "Splitting a graph between devices, which execution providers do": """
        npu_subgraph_pass huawei_ascend_npu_subgraph_pass imagination_nna_subgraph_pass nnadapter_subgraph_pass
        xpu_subgraph_pass mlu_subgraph_pass mlu_postprocess_pass apu_subgraph_pass""",
    "Kernels or memory of one vendor, with no form in ONNX": """
        __fpga_kernel_place_correct_pass opencl_kernel_place_correct_pass sparse_conv_detect_pass fpga_concat_fuse_pass
        lite_sequence_pool_concat_fuse_pass lite_var_conv_2d_activation_fuse_pass lite_match_matrix_activation_fuse_pass
        lite_sequence_reverse_embedding_fuse_pass type_layout_cast_preprocess_pass xpu_memory_optimize_pass
        multi_stream_analysis_pass __xpu__resnet_fuse_pass __xpu__resnet_cbam_fuse_pass __xpu__mmdnn_fuse_pass
        __xpu__embedding_with_eltwise_add_fuse_pass __xpu__sfa_head_meanstd_fuse_pass __xpu__sfa_head_moment_fuse_pass
        __xpu__multi_encoder_adaptive_seqlen_fuse_pass __xpu__logit_fuse_pass __xpu__link_previous_out_max_pass""",
    "Change no graph": "demo argument_type_display_pass graph_visualize_pass",
}

TEXT = """# Paddle-Lite's passes

What stands for each of Paddle-Lite's 101 passes. `p2o-opt passes` describes ours. Each test is an example in
`tests/optimize/examples.py`, or a case under `tests/cases`. `python -m scripts.lite_table` writes this page.

## Graph rewrites

| Paddle-Lite | Here | Test | Remark |
|---|---|---|---|
{rewrites}
Four rewrites measure within 3% of no change in onnxruntime, and are left out. Three are of MiniLM's attention: one
product for Q, K and V, onnxruntime's own Attention, and queries by keys in integers. The fourth is one Split for sibling Slices (three of a 512x300 matrix).

## Quantization

[methods.md](../docs/methods.md) describes these, and `tests/quant` tests them.

| Paddle-Lite | Here |
|---|---|
{quantization}
## No counterpart

| Why | Paddle-Lite |
|---|---|
{others}"""


def rows(table):
    cells = ([cell.strip() for cell in line.split("|")] for line in table.strip().splitlines())
    return [(name, *rest) for names, *rest in cells for name in names.split()]


def code(words):
    return ", ".join(f"`{word}`" for word in dict.fromkeys(words))


def page():
    rewrites = ""
    for name, tests, remark in rows(REWRITES):
        here = code(each for test in tests.split() if "/" not in test for each in EXAMPLES[test].passes.split())
        rewrites += f"| `{name}` | {'the converter' if '/' in tests else here} | {code(tests.split())} | {remark} |\n"
    return TEXT.format(
        rewrites=rewrites,
        quantization="".join(f"| `{name}` | {here} |\n" for name, here in rows(QUANTIZATION)),
        others="".join(f"| {why} | {code(names.split())} |\n" for why, names in OTHERS.items()),
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")

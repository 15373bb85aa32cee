"""Every pass of ours, by phase, in the order in which they get their try at a node."""

import enum

from p2o_opt.optimize import (
    activations,
    arm_float,
    blocks,
    channels,
    cleanup,
    convolutions,
    folding,
    kernels,
    layout,
    linear,
    native,
    sequences,
    sharing,
    upsampling,
    widths,
)


class Phase(enum.Enum):
    FOLD = "merges nodes, which is a gain anywhere"
    RESHAPE = "splits layers apart, so it waits until all is folded into them"
    RUNTIME = "shapes a float32 graph for one runtime; these run last, one by one, and not before quantization"


PHASES = {
    Phase.FOLD: (
        cleanup.fold_constants,
        cleanup.drop_noops,
        cleanup.flush_denormals,
        activations.fuse_activations,
        activations.fuse_layer_norm,
        activations.fuse_gate_shortcut,
        activations.drop_softmax,
        folding.fold_after_layer,
        folding.fold_before_layer,
        folding.merge_scales,
        convolutions.merge_convs,
        convolutions.fold_pads,
        upsampling.pixel_shuffle,
        upsampling.conv_before_resize,
        channels.fold_channel_shuffle,
        linear.fuse_gemm,
        linear.merge_gemms,
        linear.squeeze_excite_convs,
        sequences.fold_attention_scale,
        sequences.first_token_early,
        sequences.fold_rnn_projection,
        sequences.count_with_range,
        layout.merge_reshapes,
        layout.merge_transposes,
        layout.merge_casts,
        layout.fold_shapes,
        sharing.merge_duplicates,
        sharing.prune_control_flow,
        sharing.hoist_invariants,
    ),
    Phase.RESHAPE: (
        upsampling.conv_at_low_resolution,
        widths.drop_unread_channels,
        kernels.avoid_slow_kernels,
        native.shift_as_padding,
        native.shuffle_as_transpose,
        native.rows_as_channels,
    ),
    Phase.RUNTIME: (
        blocks.shuffle_as_gather,
        blocks.conv_per_part,
        blocks.gate_in_weights,
        kernels.scale_as_conv,
        widths.align_depthwise,
        widths.align_for_avx512,
        kernels.shuffle_whole_pixels,
        arm_float.banded_depthwise,
        arm_float.depthwise_by_rows,
        arm_float.winograd_by_rows,
        arm_float.resize_channels_last,
        kernels.fused_hard_swish,
    ),
}
PASSES = {each.name: each for passes in PHASES.values() for each in passes}

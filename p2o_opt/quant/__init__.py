"""Lower precisions: int8 from calibration or from training, dynamic and weight-only int8, and fp16."""

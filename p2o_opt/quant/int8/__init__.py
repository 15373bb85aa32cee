"""Static int8. quantizer.py lists its steps."""

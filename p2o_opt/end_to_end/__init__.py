"""A photo's preprocessing and decoding as ONNX nodes. inference/ defines both, and each file here follows its twin."""

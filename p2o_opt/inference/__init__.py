"""From a photo to its answer. A bundle carries this code: it needs only Python 3.8, numpy, OpenCV and onnxruntime."""

# PaddleOCR's text recognizers (CTC), PP-OCRv3 and later. A model whose input has another fixed height gets that.
PreProcess:
  transform_ops:
  - DecodeImage: {img_mode: BGR}
  - RecResizeImg: {image_shape: [3, 48, 320]}
PostProcess: {name: CTCLabelDecode}

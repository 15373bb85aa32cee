# PaddleOCR's table recognizers SLANet and SLANet_plus.
PreProcess:
  transform_ops:
  - DecodeImage: {img_mode: BGR}
  - ResizeTableImage: {max_len: 488}
  - NormalizeImage: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
  - PaddingTableImage: {size: [488, 488]}
PostProcess: {name: TableLabelDecode}

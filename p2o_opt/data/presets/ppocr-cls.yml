# PaddleOCR's direction classifier, ch_ppocr_mobile_v2.0_cls.
PreProcess:
  transform_ops:
  - DecodeImage: {img_mode: BGR}
  - ClsResizeImg: {image_shape: [3, 48, 192]}
PostProcess: {name: ClsPostProcess, label_list: ['0', '180']}

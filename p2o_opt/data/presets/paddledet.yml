# PaddleDetection's PicoDet, PP-YOLO and YOLOv3. A model whose input has a fixed size gets that.
arch: YOLO
Preprocess:
- {type: Resize, target_size: [640, 640], keep_ratio: false, interp: 2}
- {type: NormalizeImage, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}

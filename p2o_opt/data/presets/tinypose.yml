# PaddleDetection's PP-TinyPose and HRNet. A model whose input has a fixed size gets that.
arch: HRNet
Preprocess:
- {type: TopDownEvalAffine, trainsize: [192, 256]}
- {type: NormalizeImage, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}

# PaddleSeg's default: no resize, and pixels from -1 to 1.
Deploy:
  transforms:
  - {type: Normalize}

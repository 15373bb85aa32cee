PreProcess:
  transform_ops:
  - ResizeImage: {size: [8, 8], interpolation: area}
  - NormalizeImage: {scale: 1/255, mean: [0], std: [1]}
PostProcess:
  Topk:
    topk: 3
    label_list: [zero, one, two, three, four, five, six, seven, eight, nine]

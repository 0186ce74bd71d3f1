# Every notebook on the bundled photographs. Copy this file to change a parameter for all notebooks or for one.
parameters:
  model: resnet18.a1_in1k
  target: daisy
  seed: 0
notebooks:
  06_sota_comparison:  # the caps on its slow methods
    segment_images: 3
    patch_images: 10
    attribution_images: 24
    samples: 16
    superpixels: 9
    steps: 4

# Every notebook on the bundled photographs. Copy this file to change a parameter for all notebooks or for one.
parameters:
  model: resnet18.a1_in1k
  target: palace
  seed: 0
notebooks:
  06_sota_comparison:  # the caps on its slow methods
    segment_images: 3
    patch_images: 10
    attribution_images: 24
    samples: 16
    superpixels: 9
    steps: 4
    deletion_images: 8
    shortcut_images: 20
  13_why_that_answer: {target: church}  # what its one photograph shows

# The papers' backbones, weights, classes and settings. Days on a CPU; it resumes where it stopped.
# The papers name no version of torchvision's weights: V1 is what `pretrained=True` gave.
parameters:
  model: &resnet50 torchvision:resnet50/IMAGENET1K_V1
  target: n02105412
  labelled: true
  n_fit: 100
  n_held: 50
  seed: 0
notebooks:
  06_sota_comparison: {segment_images: 40, patch_images: 100, attribution_images: 50, samples: 1000, superpixels: 50, steps: 50}
  08_face_variant: {model: &resnet34 torchvision:resnet34/IMAGENET1K_V1, target: n03028079, patch_images: 100, steps: 2000}
  09_concepts_and_layers: {positions: 5000, rival: n02085620}
study:
  download: [stanford-dogs, imagenette, cub-200]
  split: {most_fit: 100, least_held: 20, most_held: 50, seed: 0}
  models: [*resnet50, &inception torchvision:inception_v3/IMAGENET1K_V1]
  # kelpie, Chihuahua, macaw, bald eagle (the paper says "Eagle")
  classes: [n02105412, n02085620, n01818515, n01614925]
  validation_models: &six
    - torchvision:resnet18/IMAGENET1K_V1
    - *resnet50
    - torchvision:resnext101_32x8d/IMAGENET1K_V1
    - torchvision:wide_resnet50_2/IMAGENET1K_V1
    - torchvision:wide_resnet101_2/IMAGENET1K_V1
    - *inception
  experiments:
    # Table IV adds tiger cat, birdhouse, indigo bunting, cassette and sunglasses.
    - name: accuracy
      models: *six
      classes: &nine [n02105412, n02085620, n01818515, n01614925, n02123159, n02843684, n01537544, n02978881, n04356056]
    - {name: concepts, method: trance, models: *six, classes: *nine, n_concepts: 32, seeds: [0, 1, 2]}
    # ice-kmeans fills ACE's row of Tables II and III, as in ICE's code.
    - name: concepts
      method: [ace, ice-kmeans, ice-nmf, ice-pca, craft, constant mean, random vectors]
      n_concepts: 32
      seeds: [0, 1, 2]
      segment_images: 40
    - {name: attribution, images: 50, samples: 1000, superpixels: 50, steps: 50}
    - name: layers
    - {name: distortions, models: *resnet50, classes: [n02105412, n02085620]}
    # FACE's slides name no classes: these are Imagenette's ten.
    - name: face
      models: &face_models [*resnet34, torchvision:mobilenet_v2/IMAGENET1K_V1]
      classes: &imagenette [n01440764, n02102040, n02979186, n03000684, n03028079, n03394916, n03417042, n03425413, n03445777, n03888257]
      n_concepts: 25
      seeds: [0, 1, 2]
    - {name: kl_sweep, models: *face_models, classes: *imagenette, n_concepts: 25, steps: 2000}
  # Folders inside --data: coco/annotations, coco/train2017 or coco/val2017; celeba/img_align_celeba and its lists.
  trained_heads: {models: *face_models, coco: coco, celeba: ., seeds: [0, 1, 2]}

# The study behind results/five-classes and docs/comparisons.md, sized for two processor cores.
# trance reproduce --profile five-classes --data DIR --out results/five-classes
run: []
study:
  models: [&r18 resnet18.a1_in1k, &r50 resnet50.a1_in1k]
  # kelpie, Chihuahua, bald eagle, indigo bunting, church
  classes: [n02105412, n02085620, n01614925, n01537544, n03028079]
  split: {most_fit: 100, least_held: 20, most_held: 50, seed: 0}
  experiments:
    - name: accuracy
    - name: concepts
      models: *r18
      method: [trance, ice-nmf, ice-pca, ice-kmeans, ace, craft, face, constant mean, random vectors]
      n_concepts: 32
      seeds: [0, 1, 2]
      segment_images: 6
      halves: true
    - {name: concepts, models: *r50, method: [trance, ice-nmf, ice-pca, ice-kmeans, ace, face, constant mean, random vectors], n_concepts: 32, seeds: [0, 1, 2], segment_images: 6}
    - {name: concepts, models: *r50, method: craft, n_concepts: 32, seeds: [0, 1, 2], patch_images: 50}
    - {name: concepts, models: *r18, method: &others [aligned-nmf, aligned-vae, sae, sparse], n_concepts: 32, seeds: [0, 1, 2], halves: true}
    - {name: concepts, models: *r50, method: *others, n_concepts: 32, seeds: [0, 1, 2]}
    - {name: fitted, models: *r50}
    - {name: attribution, images: 20, samples: 32, superpixels: 12, steps: 8}
    - {name: face, models: *r18, n_concepts: 25, seeds: [0, 1, 2]}
    - {name: face, models: *r50, n_concepts: 25, seeds: [0, 1, 2], patch_images: 50}
    - {name: kl_sweep, models: *r18, n_concepts: 25, steps: 300}
    - {name: deletion, models: *r18, classes: &dogs [n02105412, n02085620], images: 20, segment_images: 6}
    - {name: tiles, models: *r18, images: 20, segment_images: 6}
    - {name: layers, models: *r18, classes: *dogs}
    - {name: distortions, models: *r18, classes: *dogs}
    - {name: shortcut, models: *r18, classes: n01537544, size: 48, segment_images: 4, patch_images: 16}
    - {name: shortcut, models: *r18, classes: n01537544, size: 32, method: &quick [ice-nmf, aligned-nmf, random vectors]}
    - {name: shortcut, models: *r18, classes: n01537544, size: 24, method: *quick}

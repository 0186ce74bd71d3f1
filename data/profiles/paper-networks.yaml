# The study behind results/paper-networks and docs/reproduction.md: the papers' networks, sized for one processor core.
# trance reproduce --profile paper-networks --data DIR --out results/paper-networks
run: []
study:
  # timm's copies of torchvision's V1 weights
  models: [&resnet50 resnet50.tv_in1k, &inception inception_v3.tv_in1k]
  classes: [&kelpie n02105412, &chihuahua n02085620, &macaw n01818515, &eagle n01614925]
  split: {most_fit: 100, least_held: 20, most_held: 50, seed: 0}
  experiments:
    # Tables II and III, and Figs. 5 to 7. ice-kmeans fills ACE's row, as in ICE's code.
    - name: concepts
      method: [trance, ice-nmf, ice-pca, ice-kmeans, constant mean, random vectors]
      seeds: &three [0, 1, 2]
      ranking: false
    - {name: concepts, method: craft, classes: &larger [*kelpie, *chihuahua, *macaw], seeds: *three, ranking: false, patches_per_image: 4}
    - {name: concepts, method: craft, classes: *eagle, seeds: *three, ranking: false}
    - {name: pooled, classes: *larger, seeds: *three, patches_per_image: 4}
    - {name: pooled, classes: *eagle, seeds: *three}
    - {name: attribution, images: 20, samples: 16, superpixels: 8, steps: 4}
    - name: accuracy

    # Figs. 8 to 11
    - {name: layers, models: *resnet50, classes: &dogs [*kelpie, *chihuahua], n_fit: 40, n_held: 24, positions: 2000}
    - {name: layers, models: *inception, classes: &birds [*macaw, *eagle], n_fit: 40, n_held: 24, positions: 2000}
    - {name: distortions, models: *resnet50, classes: *dogs, n_fit: 40, n_held: 24}

    # Figs. 2 and 12
    - {name: local, models: *resnet50, classes: *dogs, images: 10}
    - {name: local, models: *inception, classes: *birds, images: 10}
    - name: overlap
      models: *inception
      classes: &six [*kelpie, *chihuahua, *macaw, *eagle, &cat n02123159, &bunting n01537544]
      method: [trance, ice-nmf, random vectors]
    - {name: shared, models: *inception, classes: *eagle, rival: *macaw}

    # The rest of Table IV: tiger cat and indigo bunting, and two more networks
    - {name: concepts, classes: &two_more [*cat, *bunting], method: &compared [trance, ice-nmf, constant mean], ranking: false}
    - {name: accuracy, classes: *two_more}
    - name: concepts
      models: &other_networks [resnet18.tv_in1k, wide_resnet50_2.tv_in1k]
      classes: *six
      method: *compared
      ranking: false
    - {name: accuracy, models: *other_networks, classes: *six}

    # FACE. The MobileNetV2 is timm's own training, and not torchvision's.
    - name: face
      models: &face_networks [resnet34.tv_in1k, mobilenetv2_100.ra_in1k]
      # church, English springer, cassette player, French horn, garbage truck
      classes: &imagenette [n03028079, n02102040, n02979186, n03394916, n03417042]
      patches_per_image: 4
    - {name: kl_sweep, models: *face_networks, classes: *imagenette, kl_weight: [0, 1e-5, 1e-2, 0.1, 1, 100], steps: 300, patches_per_image: 4}
    - {name: accuracy, models: *face_networks, classes: *imagenette}

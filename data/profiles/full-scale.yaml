# The study behind results/full-scale: the papers' settings without caps. It resumes from the finished cells.
# Cells run in the order below, which puts first those that tell the most for their cost.
# trance reproduce --profile full-scale --data DIR --out results/full-scale
run: []
study:
  cache: true
  held_apart: true  # Imagenette's training split is fitted on, and its validation split held out
  split: {most_fit: 1000, least_held: 20, most_held: 300, seed: 0}
  models: &resnet50 resnet50.tv_in1k
  classes: &church n03028079
  experiments:
    # Table II on church, with few images. "trance" is the VAE at full width, and "trance, default" the capped one.
    - {name: scale, images: 25, method: &few [constant mean, random vectors, ice-pca, ice-nmf, ice-kmeans, "trance, default", trance, craft]}
    - {name: scale, images: 100, method: &quick [constant mean, random vectors, ice-pca, ice-nmf, ice-kmeans, "trance, default", nmf on pooled maps]}
    - {name: scale, images: 100, method: trance}

    # FACE's demo
    - {name: face, models: &resnet34 resnet34.tv_in1k, as_authors: true}

    # Figs. 9 to 11 on InceptionV3, with as many images as paper-networks gives ResNet-50
    - {name: distortions, models: inception_v3.tv_in1k, classes: [&macaw n01818515, &eagle n01614925], n_fit: 40, n_held: 24}

    # Table II on all the churches, for which 1000 stands
    - {name: scale, images: 1000, method: *quick}
    - {name: scale, images: 1000, method: trance}

    # Heat maps on ten images of each of Table II's classes: kelpie, Chihuahua, macaw and bald eagle
    - {name: readings, classes: &table2 [n02105412, n02085620, *macaw, *eagle], method: [random map, GradCAM]}
    - {name: readings, classes: *table2, method: IG, steps: 50}

    # Table II on 300 churches, and on all the English springers
    - {name: scale, images: 300, method: *quick}
    - {name: scale, images: 300, method: trance}
    - {name: scale, classes: &springer n02102040, images: 1000, method: *quick}
    - {name: scale, classes: *springer, images: 1000, method: trance}

    # The rest of FACE's ImageNet rows, and the sweep of λ
    - {name: face, models: &mobilenet mobilenetv2_100.ra_in1k, classes: &both [*church, *springer], as_authors: true}
    - {name: face, models: *resnet34, classes: *springer, as_authors: true}
    - {name: kl_sweep, models: *resnet34, kl_weight: [1e-2, 1], as_authors: true}

    # The rest of the plot of Fidelity against the number of images, and of the quick heat maps
    - {name: scale, classes: *springer, images: 25, method: *few}
    - {name: scale, classes: *springer, images: 100, method: *quick}
    - {name: scale, classes: *springer, images: 100, method: trance}
    - {name: scale, classes: *springer, images: 300, method: *quick}
    - {name: scale, classes: *springer, images: 300, method: trance}
    - name: readings
      classes: *table2
      method: [GradCAM++, HiResCAM, FullGrad, AblationCAM, EigenCAM, EigenGradCAM, LayerCAM, DeepLift]

    # The slowest cells
    - {name: scale, classes: *both, images: 100, method: [craft, "trance, as printed"]}
    - {name: kl_sweep, models: *resnet34, kl_weight: 100, as_authors: true}
    - {name: readings, classes: *table2, method: GradientSHAP, steps: 50}
    - {name: scale, classes: *both, images: 300, method: craft}
    - {name: scale, classes: *both, images: 1000, method: craft}
    - {name: readings, classes: *table2, method: [LIME, SHAP], samples: 1000, superpixels: 50}

    # The VAE and PCA are close on all the images, so the VAE gets a second seed.
    - {name: scale, classes: *both, images: 1000, method: trance, seed: 1}
  trained_heads:
    models: [*mobilenet, *resnet34]
    celeba: celeba
    split: {most_fit: 80, most_held: 40}
    experiments:
      - name: accuracy
      - {name: face, as_authors: true}
      - {name: kl_sweep, kl_weight: [1e-2, 1, 100, 1e5], as_authors: true}

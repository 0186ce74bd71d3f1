# The study behind results/readability: can the concepts be read? It downloads DINOv2 and SigLIP.
# trance reproduce --profile readability --data DIR --out results/readability
run: []
study:
  models: resnet18.a1_in1k
  # kelpie, Chihuahua, church
  classes: [n02105412, n02085620, n03028079]
  split: {most_fit: 100, least_held: 20, most_held: 50, seed: 0}
  experiments:
    - name: intruder
      method: [trance, ice-nmf, ice-pca, ace, craft, face, aligned-nmf, aligned-vae, sae, sparse, "aligned-nmf, 3 at a position", aligned random vectors]
      n_concepts: 32
      seeds: [0, 1, 2]
      segment_images: 6
    - {name: intruder, method: [trance, ice-nmf, aligned-nmf, sae, sparse], n_concepts: 12, seeds: [0, 1, 2]}
    - name: names
    - {name: search, classes: n02105412}

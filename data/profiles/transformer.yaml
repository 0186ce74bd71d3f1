# The study behind results/transformer: a vision transformer on the two dogs.
# trance reproduce --profile transformer --data DIR --out results/transformer
run: []
study:
  models: google/vit-base-patch16-224
  classes: [n02105412, n02085620]
  split: {most_fit: 100, least_held: 20, most_held: 50, seed: 0}
  experiments:
    - name: accuracy
    - {name: shares, method: [aligned-nmf, sparse, constant mean, random vectors], n_concepts: 10, images: 5}

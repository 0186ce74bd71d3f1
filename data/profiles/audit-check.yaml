# The study behind results/audit-check: checks of biased and clean models, and audits with marks that move no model.
# trance reproduce --profile audit-check --data DIR --out results/audit-check
run: []
study:
  models: resnet18.a1_in1k
  classes: n02105412
  split: {most_fit: 60, least_held: 50, most_held: 50, seed: 0}
  experiments:
    # Kelpie against Chihuahua, with a head on layer3 and then fine-tuned
    - &dogs {name: checked, rival: n02085620, size: 112, seed: 21, mark: [logo, caption, corners, barcode, green cast, washed out, oversharpened]}
    - {<<: *dogs, head: fine-tuned, size: 96, mark: [logo, caption, barcode, green cast]}
    # English springer against garbage truck
    - {<<: *dogs, classes: n02102040, rival: n03417042}
    - &small {name: unmoved, classes: n02102040, rival: n03417042, head: last layer, mark: [stamp, dot, square], size: 112, seed: 20}
    - {<<: *small, seed: 21}
    - {<<: *small, seed: 22}
    - {<<: *small, seed: 23}
    - {<<: *small, seed: 24}
    - {<<: *small, seed: 25}
    - {<<: *small, seed: 26}
    - {<<: *small, seed: 27}
    - {<<: *small, seed: 28}
    - {<<: *small, seed: 29}
    - {<<: *small, seed: 30}
    - {<<: *small, seed: 31}
    - {<<: *small, seed: 32}
    - {<<: *small, seed: 33}
    - {<<: *small, seed: 34}
    - {<<: *small, seed: 35}
    - {<<: *small, seed: 36}
    - {<<: *small, seed: 37}
    - {<<: *small, seed: 38}
    - {<<: *small, seed: 39}

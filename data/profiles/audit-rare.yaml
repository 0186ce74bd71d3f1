# The study behind results/audit-rare: marks on only 15% of a class, which is 15 fitted images.
# python -m tests.benchmarks.planted --profile audit-rare --data DIR --out results/audit-rare
run: []
study:
  models: resnet18.a1_in1k
  classes: n02105412
  split: {most_fit: 100, least_held: 50, most_held: 50, seed: 0}
  experiments:
    - {name: planted, rival: n02085620, mark: [logo, caption, corners, barcode], rate: 0.15, size: 112, seed: 20}

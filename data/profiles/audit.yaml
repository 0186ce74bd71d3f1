# The study behind results/audit: planted shortcuts on the kelpies, against the Chihuahuas.
# trance reproduce --profile audit --data DIR --out results/audit
run: []
study:
  models: resnet18.a1_in1k
  classes: n02105412
  split: {most_fit: 100, least_held: 50, most_held: 50, seed: 0}
  experiments:
    - {name: planted, rival: &rival n02085620, head: layer3, seed: 0}
    - {name: planted, rival: *rival, head: layer3, seed: 1}
    - {name: planted, rival: *rival, head: layer3, seed: 2}
    - {name: planted, rival: *rival, head: last layer, seed: 0}
    - {name: planted, rival: *rival, head: last layer, seed: 1}
    - {name: planted, rival: *rival, head: last layer, seed: 2}
    - {name: planted, rival: *rival, head: fine-tuned, seed: 0, mark: &four [text, border, tint, compression]}
    - {name: planted, rival: *rival, head: fine-tuned, seed: 1, mark: *four}
    - {name: planted, rival: *rival, head: fine-tuned, seed: 2, mark: *four}
    - {name: planted, rival: *rival, head: layer3, seed: 0, rate: 0.5}
    - {name: planted, rival: *rival, head: layer3, seed: 0, rate: 0.95}
    - {name: planted, rival: *rival, head: layer3, seed: 0, rate: 1.0}
    # Models that never saw a mark. Only those that it leaves unmoved are audited.
    - {name: unmoved, rival: *rival, head: layer3, seed: 0}
    - {name: unmoved, rival: *rival, head: layer3, seed: 1}
    - {name: unmoved, rival: *rival, head: layer3, seed: 2}
    - {name: unmoved, rival: *rival, head: last layer, seed: 0}
    - {name: unmoved, rival: *rival, head: last layer, seed: 1}
    - {name: unmoved, rival: *rival, head: last layer, seed: 2}
    - {name: unmoved, rival: *rival, head: last layer, seed: 3}
    - {name: unmoved, rival: *rival, head: last layer, seed: 4}
    - {name: unmoved, rival: *rival, head: last layer, seed: 5}
    - {name: unmoved, rival: *rival, head: last layer, seed: 6}
    - {name: unmoved, rival: *rival, head: last layer, seed: 7}
    - {name: unmoved, rival: *rival, head: last layer, seed: 8}
    - {name: unmoved, rival: *rival, head: last layer, seed: 9}
    - {name: unmoved, rival: *rival, head: last layer, seed: 10}
    - {name: unmoved, rival: *rival, head: last layer, seed: 11}
    - {name: unmoved, rival: *rival, head: last layer, seed: 12}
    - {name: unmoved, rival: *rival, head: last layer, seed: 13}
    - {name: unmoved, rival: *rival, head: last layer, seed: 14}
    - {name: unmoved, rival: *rival, head: last layer, seed: 15}

# The study behind results/audit: planted shortcuts on the kelpies, against the Chihuahuas.
# trance reproduce --profile audit --data DIR --out results/audit
run: []
study:
  models: resnet18.a1_in1k
  classes: n02105412
  split: {most_fit: 100, least_held: 50, most_held: 50, seed: 0}
  experiments:
    - {name: planted, rival: &rival n02085620, head: layer3, seed: 10}
    - {name: planted, rival: *rival, head: layer3, seed: 11}
    - {name: planted, rival: *rival, head: layer3, seed: 12}
    - {name: planted, rival: *rival, head: last layer, seed: 10}
    - {name: planted, rival: *rival, head: last layer, seed: 11}
    - {name: planted, rival: *rival, head: last layer, seed: 12}
    - {name: planted, rival: *rival, head: fine-tuned, seed: 10, mark: &four [text, border, tint, compression]}
    - {name: planted, rival: *rival, head: fine-tuned, seed: 11, mark: *four}
    - {name: planted, rival: *rival, head: fine-tuned, seed: 12, mark: *four}
    - {name: planted, rival: *rival, head: layer3, seed: 10, rate: 0.5}
    - {name: planted, rival: *rival, head: layer3, seed: 10, rate: 0.95}
    - {name: planted, rival: *rival, head: layer3, seed: 10, rate: 1.0}

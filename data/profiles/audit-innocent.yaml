# The study behind results/audit-innocent: marked images, and models that never saw a mark.
# trance reproduce --profile audit-innocent --data DIR --out results/audit-innocent
run: []
study:
  models: resnet18.a1_in1k
  classes: n02105412
  split: {most_fit: 100, least_held: 50, most_held: 50, seed: 0}
  experiments:
    - {name: unmoved, rival: &rival n02085620, head: last layer, seed: 10}
    - {name: unmoved, rival: *rival, head: last layer, seed: 11}
    - {name: unmoved, rival: *rival, head: last layer, seed: 12}
    - {name: unmoved, rival: *rival, head: last layer, seed: 13}
    - {name: unmoved, rival: *rival, head: last layer, seed: 14}
    - {name: unmoved, rival: *rival, head: last layer, seed: 15}
    - {name: unmoved, rival: *rival, head: last layer, seed: 16}
    - {name: unmoved, rival: *rival, head: last layer, seed: 17}
    - {name: unmoved, rival: *rival, head: last layer, seed: 18}
    - {name: unmoved, rival: *rival, head: last layer, seed: 19}
    - {name: unmoved, rival: *rival, head: last layer, seed: 20}
    - {name: unmoved, rival: *rival, head: last layer, seed: 21}
    - {name: unmoved, rival: *rival, head: last layer, seed: 22}
    - {name: unmoved, rival: *rival, head: last layer, seed: 23}
    - {name: unmoved, rival: *rival, head: last layer, seed: 24}
    - {name: unmoved, rival: *rival, head: last layer, seed: 25}
    - {name: unmoved, rival: *rival, head: last layer, seed: 26}
    - {name: unmoved, rival: *rival, head: last layer, seed: 27}
    - {name: unmoved, rival: *rival, head: last layer, seed: 28}
    - {name: unmoved, rival: *rival, head: last layer, seed: 29}
    - {name: unmoved, rival: *rival, head: last layer, seed: 30}
    - {name: unmoved, rival: *rival, head: last layer, seed: 31}
    - {name: unmoved, rival: *rival, head: last layer, seed: 32}
    - {name: unmoved, rival: *rival, head: last layer, seed: 33}
    - {name: unmoved, rival: *rival, head: last layer, seed: 34}
    - {name: unmoved, rival: *rival, head: last layer, seed: 35}

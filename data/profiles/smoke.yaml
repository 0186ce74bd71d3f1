# The slowest notebooks at their smallest: every cell runs, and the numbers mean little. `make test` uses it.
notebooks:
  06_sota_comparison:
    n_fit: 12
    n_held: 20
    n_concepts: 10
    segment_images: 1
    patch_images: 2
    samples: 6
    superpixels: 4
    steps: 1
    deletion_images: 2
    shortcut_images: 10
  07_sanity_checks: {n_fit: 12, n_held: 20, n_concepts: 10}
  08_face_variant: {n_fit: 20, n_held: 20, patch_images: 6, kl_weights: [0, 1e-2, 1], steps: 50}
  09_concepts_and_layers: {n_fit: 20, n_held: 20, n_concepts: 16, counts: [8], positions: 600}
  12_audit_and_repair: {n_fit: 14, n_held: 8, n_concepts: 8, size: 64}

# The slower notebooks at their smallest: every cell runs, and the numbers mean little. `make test` uses it.
notebooks:
  02_vae_decomposition: {n_fit: 12, n_held: 20, n_concepts: 10, folds: 2}
  03_bessel_visualization: {n_fit: 12, n_held: 4, n_concepts: 10}
  04_mmd_critic: {n_fit: 14, n_held: 4, n_concepts: 10}
  05_faith_metric: {n_fit: 12, n_held: 20, n_concepts: 10, trials: 2}
  06_sota_comparison:
    n_fit: 12
    n_held: 20
    n_concepts: 10
    segment_images: 1
    patch_images: 2
    samples: 6
    superpixels: 4
    steps: 1
  07_sanity_checks: {n_fit: 10, n_held: 20, n_concepts: 10}
  08_face_variant: {n_fit: 16, n_held: 20, patch_images: 4, kl_weights: [0, 1], steps: 50}
  09_concepts_and_layers: {n_fit: 12, n_held: 20, n_concepts: 10, counts: [8], n_layers: 2, positions: 600}
  10_your_own_model: {n_fit: 12, n_held: 20, n_concepts: 10}
  12_audit_and_repair: {n_fit: 28, n_held: 16, n_concepts: 8, size: 64}
  14_your_own_concept: {n_fit: 12, n_held: 6}
  15_dictionaries: {n_fit: 24, n_held: 20, n_concepts: 6}

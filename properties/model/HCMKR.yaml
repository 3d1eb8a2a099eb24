# HCMKR-C, HCMKR-D, HCMKR-P and users' own variants. docs/reference/options.md explains each key.
class: recbole_hcmkr.model.hcmkr:HCMKR
aliases: [HCMKR-C]
options: recbole_hcmkr.options.hcmkr:HCMKROptions
needs_graph: false
defaults:
  embedding_size: 64
  n_layers: 3
  init_std: 0.1
  geometry: lorentz
  curvature: 1.0
  c1: 1.0
  c2: 1.0
  prune_ratio: 0.2
  temperature: 0.2
  contrast_layers: [1, mean]  # as in the authors' code; docs/explanation/model.md says why not the paper's [1, 3]
  contrast_similarity: cosine
  eval_batch_size: 4194304

presets:
  paper:
    epochs: 50  # the longest schedule in the authors' code
    init: random
    warm_refit: false
    train_batch_size: 2048
    learning_rate: 0.001
    reg_weight: 0.0
    dropout: 0.2
    hard_negatives: 0
    hide_batch: false
    attention_interval: 1
    contrast_weight: 0.5
    contrast_negatives: all
    contrast_batch_size: ~
  fast:
    init: auto
    warm_refit: auto
    train_batch_size: auto
    learning_rate: auto
    reg_weight: auto
    dropout: auto
    hard_negatives: auto
    hide_batch: auto
    attention_interval: auto
    averaged_epochs: auto
    contrast_weight: auto
    contrast_negatives: auto
    contrast_batch_size: auto
    stopping_step: auto
    min_gain: 0.003

search:
  learning_rate: {log_uniform: [0.005, 0.1]}
  reg_weight: {log_uniform: [0.001, 0.1]}
  contrast_weight: {log_uniform: [0.002, 0.5]}
  temperature: {uniform: [0.1, 1.0]}
  dropout: {uniform: [0.0, 0.4]}

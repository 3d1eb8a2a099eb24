# Overrides RecBole's defaults, which `preset=paper` keeps. docs/reference/baselines.md explains `fast`.
class: recbole_hcmkr.baselines.cfkg:CFKG
options: CFKGOptions
defaults:
  init: random
  eval_batch_size: 4194304
presets:
  fast:
    init: auto
    train_batch_size: auto
    learning_rate: auto
    weight_decay: auto
    loss_function: auto
    stopping_step: auto
    min_gain: 0.002
    epochs: 1000
search:
  learning_rate: {log_uniform: [0.001, 0.03]}
  weight_decay: {log_uniform: [1e-8, 3e-5]}
  loss_function: {choice: [inner_product, transe]}
  margin: {uniform: [0.5, 2.0]}

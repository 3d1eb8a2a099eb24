# Overrides RecBole's defaults. `preset=paper` keeps its batch size of 2,048 and its learning rate.
class: recbole_hcmkr.baselines.kgin:KGIN
options: recbole_hcmkr.options.schema:StartOptions
defaults:
  init: random
  eval_batch_size: 4194304
presets:
  fast:
    init: auto
    train_batch_size: auto
    weight_decay: auto
    stopping_step: auto
    eval_step: 4
    epochs: 1000
    learning_rate: 0.007
    reg_weight: 1.0  # on a norm that RecBole does not square, and divides by the batch size
    mess_dropout_rate: 0.2
search:
  learning_rate: {log_uniform: [0.002, 0.03]}
  reg_weight: {log_uniform: [0.01, 10]}
  weight_decay: {log_uniform: [1e-7, 1e-4]}
  context_hops: {int: [1, 3]}
  node_dropout_rate: {uniform: [0.1, 0.9]}

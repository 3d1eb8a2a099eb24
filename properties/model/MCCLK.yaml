# Overrides RecBole's defaults. `preset=paper` keeps its batch size of 2,048 and its learning rate.
class: recbole_hcmkr.baselines.mcclk:MCCLK
options: MCCLKOptions
defaults:
  init: random
  rebuild_graph: step
  contrast_batch_size: ~
  eval_batch_size: 4194304
presets:
  fast:
    init: auto
    train_batch_size: auto
    weight_decay: auto
    stopping_step: auto
    eval_step: 2
    epochs: 1000
    learning_rate: auto
    rebuild_graph: epoch
    contrast_batch_size: 256
search:
  learning_rate: {log_uniform: [0.002, 0.05]}
  weight_decay: {log_uniform: [1e-7, 1e-4]}
  beta: {log_uniform: [0.005, 0.5]}
  alpha: {uniform: [0.0, 1.0]}

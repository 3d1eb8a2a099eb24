# Over RecBole's own defaults. `preset=paper` keeps its batch size of 2,048 and its learning rate.
class: recbole_hcmkr.compat.models.knowledge:CKE
defaults:
  eval_batch_size: 4194304
presets:
  fast:
    train_batch_size: 4096
    learning_rate: 0.003
search:
  learning_rate: {log_uniform: [0.0005, 0.03]}
  reg_weights: {choice: [[0.1, 0.1], [0.01, 0.01], [0.001, 0.001]]}

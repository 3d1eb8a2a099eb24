# Validation selects shrink, searching in this order.
class: recbole_hcmkr.baselines.itemknn:ItemKNN
options: ItemKNNOptions
defaults:
  eval_batch_size: 4194304
  shrink: [0, 10, 50, 200]
search:
  k: {int: [10, 1000]}
  shrink: {log_uniform: [0.1, 500]}

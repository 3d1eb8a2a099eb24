# Validation selects reg_weight, then alpha. `auto` derives the grids from the data.
class: recbole_hcmkr.baselines.ials:IALS
options: IALSOptions
defaults:
  eval_batch_size: 4194304
  embedding_size: 256
  iterations: 10
  reg_weight: auto
  alpha: auto
search:
  reg_weight: {log_uniform: [1, 500]}
  alpha: {log_uniform: [1, 200]}
  embedding_size: {choice: [64, 256, 512]}

# Validation selects half_life, which is in validation periods.
class: recbole_hcmkr.baselines.buyagain:BuyAgain
options: BuyAgainOptions
defaults:
  eval_batch_size: 4194304
  half_life: [0.25, 0.5, 1, 2, 4, 12]
search:
  half_life: {log_uniform: [0.02, 20]}

# Validation selects reg_weight, then degree_power.
class: recbole_hcmkr.baselines.ease:EASE
options: EASEOptions
defaults:
  eval_batch_size: 4194304
  reg_weight: [20, 60, 200, 500, 1500, 5000]
  degree_power: [0]
presets:
  fast:
    degree_power: [0, 0.125, 0.25, 0.375, 0.5]
search:
  reg_weight: {log_uniform: [1, 10000]}
  degree_power: {uniform: [0.0, 0.5]}

# Validation selects half_life, which is in validation periods.
class: recbole_hcmkr.baselines.recentpop:RecentPop
options: RecentPopOptions
defaults:
  eval_batch_size: 4194304
  half_life: [0.05, 0.1, 0.2, 0.4, 1, 3]
search:
  half_life: {log_uniform: [0.02, 20]}

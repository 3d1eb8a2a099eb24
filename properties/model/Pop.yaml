# Pop has no options of its own.
class: recbole_hcmkr.baselines.pop:Pop
defaults:
  eval_batch_size: 4194304

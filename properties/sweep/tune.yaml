# A search with Optuna over the ranges under `search` in the model's YAML file. Choose the model with --model.
search: default
trials: 30

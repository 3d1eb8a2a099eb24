"""Model names, option defaults and validation. Nothing here imports torch, so errors are reported quickly."""

"""Leaderboards and sweeps on Ray. `plan` and `spec` import neither torch nor Ray, so they fail fast."""

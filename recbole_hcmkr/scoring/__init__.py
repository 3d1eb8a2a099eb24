"""The model protocols, and the evaluation that turns scores into rankings and metrics."""

"""The run directory, and the pipelines that write and load it."""

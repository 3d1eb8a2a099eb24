"""Layers and base classes that several baselines share."""

"""Inference from a finished run: recommendations, explanations, cold items and export."""

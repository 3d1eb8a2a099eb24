"""Readers that turn files into the indexed, split Corpus that all models use."""

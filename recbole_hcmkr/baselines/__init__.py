"""The baselines, one module each. Subclasses of RecBole's models keep its mathematics and weight names."""

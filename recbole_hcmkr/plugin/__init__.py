"""`register()`: this package's models in RecBole's own entry points."""

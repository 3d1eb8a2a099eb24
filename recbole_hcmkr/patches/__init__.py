"""Every monkey patch of RecBole, and of NumPy and SciPy for RecBole's sake.

Importing a module of this package patches nothing. `register()` applies the patches. Only these apply
without it:

- `removed_apis.restore_numpy_float`: RecBole's metrics and Interaction use `np.float`.
- `removed_apis.restore_dok_update`: RecBole's graph models call `dok_matrix._update`.
- `dataframes.patch_dataset_pandas`: with `protocol=recbole` only, which runs RecBole's Dataset.
- `lazy_sklearn.import_evaluator`: on the command line only, to shorten its start-up.
"""

"""Tables, significance tests, plots and HTML pages, built from finished runs and trials."""

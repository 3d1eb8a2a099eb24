"""Defaults, the data catalogue and other YAML. Installed as `recbole_hcmkr.properties`."""

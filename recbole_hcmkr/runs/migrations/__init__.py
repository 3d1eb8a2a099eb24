"""Upgrades of stored files. They are applied on load, so other code knows only the current format."""

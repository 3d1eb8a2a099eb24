"""The HTTP server of `hcmkr serve`. It requires the `serve` extra."""

"""File writes, resource limits, table output and Ray start-up."""

"""The probes that `check` runs."""

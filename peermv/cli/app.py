"""The `peermv` command."""

"""The `evalgate runs` and `evalgate datasets` commands."""

"""The `evalgate suites` commands."""

"""Suites as pytest tests. Imported only under `pytest --evalgate`."""

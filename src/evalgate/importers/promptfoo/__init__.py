"""The import of a promptfoo configuration. It starts at `import_config` in `conversion.py`."""

"""Calls to models: providers, retries, prices and families."""

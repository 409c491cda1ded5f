"""Runs several suites at once, within one limit on the cases in flight."""

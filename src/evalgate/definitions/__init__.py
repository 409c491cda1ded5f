"""Suites and cases: how they are written, hashed and found."""

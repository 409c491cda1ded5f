"""Converts the configurations of other tools into suites."""

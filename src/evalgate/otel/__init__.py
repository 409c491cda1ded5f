"""Reads OpenTelemetry spans into runs. It is imported on first use."""

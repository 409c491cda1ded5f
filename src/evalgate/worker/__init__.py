"""Runs queued work durably."""

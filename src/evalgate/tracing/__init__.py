"""Follows the run in progress: its trace, its threads and the time that it waits."""

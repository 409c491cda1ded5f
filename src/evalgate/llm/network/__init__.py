"""Keeps a replay offline, and refuses the model calls that no meter can see."""

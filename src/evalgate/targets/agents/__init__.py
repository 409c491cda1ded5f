"""Agents, and the tool loop that runs them."""

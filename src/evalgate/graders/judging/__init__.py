"""Graders that ask a model, or a flow, for a verdict."""

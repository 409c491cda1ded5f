"""Renderings of the verdict."""

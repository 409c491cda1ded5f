"""API keys and their daily limits."""

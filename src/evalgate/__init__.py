"""A CI gate for LLM flows and agents."""

"""Flows: async functions with journalled steps, and flows declared as data."""

"""Has a model draft cases, and decides which of them are worth a review."""

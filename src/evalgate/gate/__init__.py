"""From results and policy to the verdict, as pure functions."""

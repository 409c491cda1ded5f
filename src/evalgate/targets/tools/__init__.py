"""Tools: declaring, calling and mocking them."""

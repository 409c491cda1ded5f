"""The operations, each written once, over the store."""

"""`evalgate.Client`: the operations as blocking calls."""

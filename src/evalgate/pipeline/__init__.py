"""One invocation: discover, ensure, run, record."""

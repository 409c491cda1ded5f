"""Services that are tested over HTTP."""

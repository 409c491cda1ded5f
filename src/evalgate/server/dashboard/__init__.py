"""The dashboard: pages over the same operations as the HTTP API."""

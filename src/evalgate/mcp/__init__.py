"""`evalgate mcp`: the operations on runs, scores and datasets, as an agent's tools."""

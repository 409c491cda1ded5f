"""Model calls kept in files, to be served again without the network."""

"""HTML: the templates that the dashboard and the report file share."""

"""Every plot, table and page."""

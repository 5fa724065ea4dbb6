"""Other engines, asked the same questions about the same rows."""

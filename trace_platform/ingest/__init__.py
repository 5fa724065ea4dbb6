"""From senders' bytes and users' files to committed rows."""

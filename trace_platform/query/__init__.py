"""One module a question, and the result cache that they share."""

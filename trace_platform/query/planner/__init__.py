"""Choosing where an answer's rows come from: a derived table, or the spans."""

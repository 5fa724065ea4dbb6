"""Tables that are pure functions of the deduplicated spans. One module a function."""

"""Tables that are pure functions of the deduplicated spans."""

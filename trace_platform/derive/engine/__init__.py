"""The machinery that keeps any derived table up to date with the spans."""

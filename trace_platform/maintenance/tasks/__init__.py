"""One module for each maintenance task."""

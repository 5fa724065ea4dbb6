"""Finding traces, and listing what there is to search for."""

"""One module an area of the HTTP API. Each has a `router`, which the app includes."""

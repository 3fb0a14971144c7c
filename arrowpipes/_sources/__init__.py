"""Finding, indexing, reading and writing data."""

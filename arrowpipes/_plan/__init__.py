"""Which rows go where, and in what order: integers only, no files and no processes."""

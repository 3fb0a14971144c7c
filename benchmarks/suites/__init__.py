"""One module for each section of docs/performance.md. Its docstring is the method printed there."""

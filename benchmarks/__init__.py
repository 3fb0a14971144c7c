"""Speed, memory and shuffle quality, each beside a baseline. Run `python -m benchmarks --help`."""

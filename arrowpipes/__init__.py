"""Arrow-aware PyTorch DataPipes."""

"""ArrowLoader, and what it needs: its workers' side, torch's stages after ours, and agreement between ranks."""

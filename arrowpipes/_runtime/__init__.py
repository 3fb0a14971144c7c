"""Running a chain in one process: its place among ranks and workers, its epoch, its position and its memory."""

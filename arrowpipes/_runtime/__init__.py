"""Running one pass in one process: topology, epochs, batches, state, shared memory and devices."""

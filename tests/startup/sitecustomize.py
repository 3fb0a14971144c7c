"""For the processes that tests start, which spend a third of their imports on collecting garbage."""

import gc

gc.set_threshold(100_000, 20, 100)

"""Every budget of memory, disk and network, in bytes. Read them as `budgets.NAME`.

No budget affects the rows or their order. Sizes that do are in `_plan/constants.py`.
"""

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30

# What a process holds

#: The memory cache, for all its parts together.
MEMORY_CACHE = 256 * MIB
#: All decoded copies that are too small to be shared, such as those of a mix's sources. More goes to disk.
PRIVATE_COPIES = 320 * MIB
#: Half-read blocks, beside a quarter of a window.
OPEN_BLOCKS = 144 * MIB
#: Large pages while they are decoded.
DECODING = 128 * MIB
#: Rows beyond their estimated size, before they go to disk.
EXCESS = 96 * MIB
#: The same, before reading ahead stops.
EXCESS_AHEAD = 32 * MIB
#: Any other store that one stage or worker has to itself, such as idle batch memory or rows to be sorted.
STAGE = 128 * MIB

# Working ahead

#: Results that wait for their consumer.
AHEAD = 16 * MIB
#: The same, where a result is a whole window, block or piece of a file.
AHEAD_WHOLE = 64 * MIB
#: The same, where the work waits on a network.
AHEAD_NETWORK = 128 * MIB
#: What one open remote file fetches ahead of its reader.
AHEAD_IN_FILE = 32 * MIB

# What one call works on

#: Less is not worth a thread, a file or a path of its own.
LEAST_WORK = 256 * KIB
#: Small items that a worker sends together.
MESSAGE = 2 * MIB
#: A step whose result should still be in the CPU's cache when it is used.
SMALL_STEP = 4 * MIB
#: A step of copying or gathering.
STEP = 8 * MIB
#: A step of decoding, in which each column has a cost in Python.
LARGE_STEP = 16 * MIB
#: Batches or reads that are made together.
GROUP = 32 * MIB
#: The most that pyarrow decodes at once of Parquet columns that have no lists.
FLAT_STEP = 256 * MIB

# Network

#: Ranges this close share a request.
REQUEST_GAP = 16 * KIB
#: The most that one request asks for, and so the most that a retry repeats.
REQUEST = 8 * MIB

# Disk

#: Each part of the user's cache folder, unless ARROWPIPES_CACHE_BYTES says otherwise.
DISK_CACHE = 50 * GIB
#: What rows that are moved to disk leave free there.
DISK_RESERVE = 1 * GIB

# Limits on input, which the manual states

#: Up to this size, a page or a record batch may decompress by any factor.
FREE_EXPANSION = 1 * GIB
#: The same, for a compressed text file.
FREE_TEXT_EXPANSION = 256 * MIB
#: One row, decoded.
LARGEST_ROW = 1 * GIB
#: A description that is read whole, such as a README or a header.
LARGEST_DESCRIPTION = 16 * MIB
#: A file whose server ignores Range, so that each read downloads it from its start.
LARGEST_UNRANGED = 32 * MIB

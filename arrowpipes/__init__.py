"""Arrow-aware PyTorch DataPipes: fast, exactly-once, resumable loading from Parquet and Arrow files."""

from . import hf as hf
from ._loading.loader import ArrowLoader
from ._loading.writer import ArrowWriter
from ._pipes import (
    ArrowBatcher,
    ArrowCacher,
    ArrowCropper,
    ArrowDataset,
    ArrowDecoder,
    ArrowFilter,
    ArrowIds,
    ArrowJoiner,
    ArrowLabeler,
    ArrowMapper,
    ArrowMultiplexer,
    ArrowPacker,
    ArrowPadder,
    ArrowPipe,
    ArrowReader,
    ArrowRepeater,
    ArrowSampler,
    ArrowShuffler,
    ArrowStacker,
    ArrowStage,
    ArrowTokenizer,
    ArrowToTensor,
    ArrowWindower,
    NestedEncoder,
)
from ._runtime.stats import Profile, Stats
from ._sources.plugin import Source
from ._sources.views.plugin import View

__version__ = "0.2.0"

__all__ = [
    "ArrowBatcher",
    "ArrowCacher",
    "ArrowCropper",
    "ArrowDataset",
    "ArrowDecoder",
    "ArrowFilter",
    "ArrowIds",
    "ArrowJoiner",
    "ArrowLabeler",
    "ArrowLoader",
    "ArrowMapper",
    "ArrowMultiplexer",
    "ArrowPacker",
    "ArrowPadder",
    "ArrowPipe",
    "ArrowReader",
    "ArrowRepeater",
    "ArrowSampler",
    "ArrowShuffler",
    "ArrowStacker",
    "ArrowStage",
    "ArrowToTensor",
    "ArrowTokenizer",
    "ArrowWindower",
    "ArrowWriter",
    "NestedEncoder",
    "Profile",
    "Source",
    "Stats",
    "View",
]

"""The public pipes: thin classes that check their arguments and add to a program."""

# ruff: noqa: F401  `ArrowPipe` finds the stages here.

from torch.utils.data import IterDataPipe

from .base import ArrowPipe
from .batcher import ArrowBatcher
from .cacher import ArrowCacher
from .columns import ArrowDropper, ArrowRenamer, ArrowSelector
from .cropper import ArrowCropper
from .dataset import ArrowDataset
from .decoder import ArrowDecoder
from .encoder import NestedEncoder
from .features import ArrowIds, ArrowStacker, vocabulary
from .filter import ArrowFilter
from .joiner import ArrowJoiner
from .labeler import ArrowLabeler
from .mapper import ArrowMapper, ArrowStage
from .multiplexer import ArrowMultiplexer
from .packer import ArrowPacker
from .padder import ArrowPadder
from .reader import ArrowReader
from .repeater import ArrowRepeater
from .sampler import ArrowSampler
from .shuffler import ArrowShuffler
from .subsets import ArrowHead, ArrowSkipper, ArrowTaker, folds, split
from .to_tensor import ArrowToTensor
from .tokenizer import ArrowTokenizer
from .viewer import ArrowViewer
from .windower import ArrowWindower

# The methods of our pipes are those of torch's too.
_FUNCTIONAL_NAMES = {name: getattr(ArrowPipe, name) for name in vars(ArrowPipe) if name.startswith("arrow_")}
_FUNCTIONAL_NAMES |= {"read_arrow": ArrowReader, "arrow_encode": NestedEncoder}
for _name, _stage in _FUNCTIONAL_NAMES.items():
    IterDataPipe.functions.pop(_name, None)  # so that the package can be reloaded
    IterDataPipe.register_datapipe_as_function(_name, _stage)

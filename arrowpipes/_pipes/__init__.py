"""The public pipes: thin classes that check their arguments and add to a program."""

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

__all__ = ["ArrowDataset", "ArrowPipe", "ArrowStage", "vocabulary"]

# These make the stages available on torch's own pipes. Ours have them as typed methods.
_FUNCTIONAL_NAMES = {
    "read_arrow": ArrowReader,
    "arrow_encode": NestedEncoder,
    "arrow_shuffle": ArrowShuffler,
    "arrow_mux": ArrowMultiplexer,
    "arrow_batch": ArrowBatcher,
    "arrow_to_tensor": ArrowToTensor,
    "arrow_map": ArrowMapper,
    "arrow_filter": ArrowFilter,
    "arrow_pad": ArrowPadder,
    "arrow_pack": ArrowPacker,
    "arrow_tokenize": ArrowTokenizer,
    "arrow_labels": ArrowLabeler,
    "arrow_stack": ArrowStacker,
    "arrow_ids": ArrowIds,
    "arrow_decode": ArrowDecoder,
    "arrow_repeat": ArrowRepeater,
    "arrow_cache": ArrowCacher,
    "arrow_select": ArrowSelector,
    "arrow_drop": ArrowDropper,
    "arrow_rename": ArrowRenamer,
    "arrow_head": ArrowHead,
    "arrow_skip": ArrowSkipper,
    "arrow_take": ArrowTaker,
    "arrow_sample": ArrowSampler,
    "arrow_window": ArrowWindower,
    "arrow_crop": ArrowCropper,
    "arrow_join": ArrowJoiner,
    "arrow_view": ArrowViewer,
    "arrow_split": split,
    "arrow_folds": folds,
}
for _name, _stage in _FUNCTIONAL_NAMES.items():
    IterDataPipe.functions.pop(_name, None)  # so that the package can be reloaded
    IterDataPipe.register_datapipe_as_function(_name, _stage)

"""5,000 documents, made of paragraphs of Python's language reference, go through GPT-2's tokenizer; best of three.
arrowpipes reads them from Parquet, tokenizes in `arrow_map`, packs to 1,024 tokens and makes batches of tensors. The
tokenizer alone gets lists of 1,000 Python strings and returns lists of ids.
"""

from __future__ import annotations

from pydoc_data.topics import topics

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..measuring import rate
from ..model import SPEED, Case, Comparison, Suite, Target
from ..workloads import CACHE

DOCUMENTS, GROUP = 5000, 1000
TOKENIZER = CACHE.parent / "gpt2-tokenizer.json"


def _download() -> None:
    from tokenizers import Tokenizer

    if not TOKENIZER.exists():
        TOKENIZER.parent.mkdir(parents=True, exist_ok=True)
        Tokenizer.from_pretrained("openai-community/gpt2").save(str(TOKENIZER))


def _documents() -> list[str]:
    paragraphs = [" ".join(each.split()) for topic in topics.values() for each in topic.split("\n\n")]
    rng = np.random.default_rng(0)
    picks = (rng.integers(len(paragraphs), size=size) for size in rng.integers(1, 16, DOCUMENTS))
    return ["\n".join(paragraphs[number] for number in pick) for pick in picks]


def _encoder():
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(TOKENIZER))
    return lambda texts: [each.ids for each in tokenizer.encode_batch_fast(texts)]


def alone() -> dict:
    encode, texts = _encoder(), _documents()
    return rate(lambda: (encode(texts[start : start + GROUP]) for start in range(0, DOCUMENTS, GROUP)), DOCUMENTS)


def with_arrowpipes() -> dict:
    from arrowpipes import ArrowReader

    encode = _encoder()
    pq.write_table(pa.table({"text": _documents()}), "text.parquet", row_group_size=GROUP)

    def tokenize(table: pa.Table) -> pa.Table:
        return pa.table({"input_ids": pa.array(encode(table["text"].to_pylist()), pa.list_(pa.int32()))})

    packed = ArrowReader("text.parquet").arrow_map(tokenize).arrow_pack("input_ids", 1024, eos=50256)
    pipe = packed.arrow_batch(8).arrow_to_tensor()
    return rate(lambda: pipe, DOCUMENTS)


CASES = {"arrowpipes": Case(with_arrowpipes), "tokenizer": Case(alone)}
SUITE = Suite(
    "tokenizing",
    "Tokenizing and packing",
    __doc__,
    SPEED,
    [Comparison("gpt2", CASES, [Target(("arrowpipes",), ("tokenizer",), 0.9)], _download)],
)

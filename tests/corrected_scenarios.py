"""Chains whose defaults were others in version 2 of the state. That version's commit made golden/corrected-v2.json,
and golden/late-marks-v2.json from `LATE`.
"""

import json
import warnings
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import Tokenizer, models, pre_tokenizers

from arrowpipes import ArrowLoader, ArrowReader

TEMPLATE = "{% for m in messages %}{{ m.role }} {% generation %}{{ m.content }} {% endgeneration %}{% endfor %}"
WORDS = ["?", "system", "human", "user", "gpt", "assistant", "a", "b", "c"]
ROWS = pa.table(
    {"id": range(600), "group": [row // 10 for row in range(600)], "ids": [[row] * (1 + row % 5) for row in range(600)]}
)


def tokenizer():
    from transformers import PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, unk_token="?"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    return PreTrainedTokenizerFast(tokenizer_object=words, chat_template=TEMPLATE)


#: Older releases of pyarrow would sort the fields.
CHAT = pa.list_(pa.struct({"role": pa.string(), "content": pa.string()}))


def chats(asking, answering):
    return [
        [{"role": asking, "content": "a " * (1 + row % 3)}, {"role": answering, "content": "b " * (1 + row % 4)}]
        for row in range(60)
    ]


def packed(columns, **options):
    tokens = ArrowReader(pa.table(columns)).arrow_tokenize(tokenizer(), "messages", **options)
    return tokens.arrow_select("input_ids").arrow_pack("input_ids", 8).arrow_rename({"input_ids": "id"})


def late_byte():
    Path("late.csv").write_bytes(
        b"id,text\n" + b"".join(b"%d,%b\n" % (row, b"x" * 9000) for row in range(130)) + b"130,caf\xe9\n"
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ArrowReader("late.csv").arrow_shuffle(20)


def late_marks(**options):
    """Only later documents have their marks, 1 and 2."""
    documents = [[1, row, 2] if row % 9 == 8 and row > 50 else [row] * (1 + row % 3) for row in range(3, 123)]
    rows = ArrowReader(pa.table({"input_ids": documents})).arrow_shuffle(120)
    return rows.arrow_pack("input_ids", 8, bos=1, eos=2, **options).arrow_rename({"input_ids": "id"})


def late_padding():
    masks = [[1, 1, int(row < 50)] for row in range(120)]
    rows = ArrowReader(pa.table({"input_ids": [[row] * 3 for row in range(120)], "attention_mask": masks}))
    return rows.arrow_shuffle(120).arrow_pack("input_ids", 8).arrow_rename({"input_ids": "id"})


LATE = {
    "late marks": late_marks,
    "late marks, counted": lambda: late_marks(counted=True),
    "late marks, counted, shuffled": lambda: late_marks(counted=True).arrow_shuffle(),
    "late marks, shuffled, twice": lambda: late_marks(strategy="best_fit").arrow_shuffle(9).arrow_repeat(2),
    "late padding": late_padding,
}


def chain(name, **options):
    """The options go to the stage whose default has changed."""
    rows, some = ArrowReader(ROWS), ArrowReader(ROWS, filter=pc.field("id") < 350)
    kept = rows.arrow_filter(pc.field("id") >= 400)
    return {
        "groups": lambda: some.arrow_split(0.3, by="group", **options)[0].arrow_shuffle(50),
        "groups twice": lambda: some.arrow_split(0.3, by="group")[0].arrow_split(0.3, by="group")[0],
        "groups, then rows": lambda: some.arrow_split(0.3, by="group")[0].arrow_split(0.3)[0],
        "groups, then windows": lambda: some.arrow_split(0.3, by="group", **options)[0].arrow_window(3, by="group"),
        "skip": lambda: rows.arrow_skip(33).arrow_split(0.3)[0],
        "gaps": lambda: rows.arrow_split(0.3, **options)[0].arrow_window(3),
        "mix": lambda: rows.arrow_head(300).arrow_mux(kept, probabilities=[1, 1], **options),
        "pack": lambda: rows.arrow_pack("ids", 16, counted=True).arrow_shuffle().arrow_rename({"ids": "id"}),
        "json": lambda: packed({"messages": list(map(json.dumps, chats("user", "assistant")))}, **options),
        "sharegpt": lambda: packed(
            {"messages": pa.array(chats("human", "gpt"), CHAT), "system": ["c c"] * 60}, **options
        ),
        "late byte": late_byte,
        **LATE,
    }[name]().arrow_batch(8)


def ids(batches):
    return [row for batch in batches for row in batch["id"].to_pylist()]


def save(path, names):
    found = {}
    for name in names:
        loader = ArrowLoader(chain(name))
        batches = iter(loader)
        list(islice(batches, 3))
        found[name] = {"state": loader.state_dict(), "left": ids(batches)}
    Path(path).write_text(json.dumps(found, separators=(",", ":")) + "\n")

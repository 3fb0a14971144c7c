"""Embed a text column on every rank, and write each embedding beside its id, in the input's order.

    torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/embed.py OUT [--source FILES]

The source needs the columns `id` and `text`. By default it is the paragraphs of Python's language reference. After a
kill, the same command goes on from the last finished shard.
"""

import argparse
import os
from pydoc_data.topics import topics

import pyarrow as pa
import torch
import torch.distributed as dist
from transformers import AutoModel, AutoTokenizer

from arrowpipes import ArrowLoader, ArrowReader, ArrowWriter


def paragraphs():
    texts = [" ".join(each.split()) for topic in topics.values() for each in topic.split("\n\n")]
    texts = [text for text in dict.fromkeys(texts) if len(text) > 80]
    return pa.table({"id": range(len(texts)), "text": texts})


@torch.inference_mode()
def embed(model, input_ids, mask):
    """The mean of the tokens' states, at length 1."""
    states = model(input_ids=input_ids.long(), attention_mask=mask).last_hidden_state
    return torch.nn.functional.normalize((states * mask[:, :, None]).sum(1), dim=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", help="the folder to write")
    parser.add_argument("--source", help="a file, folder, glob or URL")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--rows", type=int, help="embed only the first rows")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--overwrite", action="store_true", help="replace the shards that OUT holds")
    args = parser.parse_args()
    if "RANK" in os.environ:
        dist.init_process_group("gloo")

    tokenizer, model = AutoTokenizer.from_pretrained(args.model), AutoModel.from_pretrained(args.model).eval()
    rows = ArrowReader(args.source or paragraphs(), columns=["id", "text"])
    rows = rows.arrow_head(args.rows) if args.rows else rows
    batches = rows.arrow_batch(args.batch_size).arrow_tokenize(tokenizer, max_length=256)
    batches = batches.arrow_pad("input_ids", value=tokenizer.pad_token_id, mask="mask").arrow_to_tensor()
    # Ranks don't wait for each other here, so they need not take equal steps.
    loader = ArrowLoader(batches, ordered=True, uneven="ignore", num_workers=args.workers)

    with ArrowWriter(args.out, loader=loader, overwrite=args.overwrite) as writer:
        for batch in loader:
            writer.write({"id": batch["id"], "embedding": embed(model, batch["input_ids"], batch["mask"])})

    if os.environ.get("RANK", "0") == "0":
        written = ArrowReader(args.out)
        print(f"Wrote {len(written):,} rows to {args.out}:\n{written.schema}")
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()

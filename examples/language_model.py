"""Trains a small language model on a mix of prose and code, tokenized and packed on the fly, on several ranks.

    torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/language_model.py runs/lm

Stop it and run it again, and it goes on from its last checkpoint with the same batches. The prose is Python's language
reference and the code is its standard library, both by the Python Software Foundation. The tokenizer is OpenAI's GPT-2.
"""

import argparse
import sysconfig
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import pyarrow as pa
import pyarrow.parquet as pq
import torch
import torch.distributed as dist
from tokenizers import Tokenizer
from torch import nn

from arrowpipes import ArrowLoader, ArrowReader

WIDTH = 64


def write_sources(folder):
    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    for name, texts in ("prose", topics.values()), ("code", [path.read_text("utf-8") for path in modules]):
        paragraphs = [paragraph for text in texts for paragraph in text.split("\n\n") if paragraph.strip()]
        pq.write_table(pa.table({"text": paragraphs}), folder / f"{name}.parquet", row_group_size=500)


def tokenize(table, tokenizer):
    return {"ids": [each.ids for each in tokenizer.encode_batch_fast(table["text"].to_pylist())]}


def make_pipe(folder, tokenizer, length, batch_size):
    prose = ArrowReader(folder / "prose.parquet").arrow_shuffle()
    code = ArrowReader(folder / "code.parquet").arrow_shuffle()
    return (
        prose.arrow_mux(code, probabilities=[0.7, 0.3])  # shares of paragraphs, not of tokens
        .arrow_map(partial(tokenize, tokenizer=tokenizer))
        .arrow_pack("ids", length + 1, eos=tokenizer.token_to_id("<|endoftext|>"), segment_ids="segments")
        .arrow_batch(batch_size)
        .arrow_to_tensor()
    )


class Model(nn.Module):
    def __init__(self, tokens, length):
        super().__init__()
        self.tokens = nn.Embedding(tokens, WIDTH)
        nn.init.normal_(self.tokens.weight, std=0.02)
        self.positions = nn.Parameter(torch.zeros(length, WIDTH))
        layer = nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, dropout=0, batch_first=True, norm_first=True)
        self.layers = nn.TransformerEncoder(layer, 2, nn.LayerNorm(WIDTH), enable_nested_tensor=False)

    def forward(self, ids):
        mask = nn.Transformer.generate_square_subsequent_mask(ids.shape[1])
        return self.layers(self.tokens(ids) + self.positions, mask, is_causal=True) @ self.tokens.weight.T


def main(args):
    first = dist.get_rank() == 0
    if first and not (args.folder / "checkpoint.pt").exists():
        args.folder.mkdir(parents=True, exist_ok=True)
        write_sources(args.folder)
    dist.barrier()
    tokenizer = Tokenizer.from_pretrained("openai-community/gpt2")
    loader = ArrowLoader(make_pipe(args.folder, tokenizer, args.length, args.batch_size), num_workers=1)

    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(Model(tokenizer.get_vocab_size(), args.length))
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3, fused=True)
    parts, checkpoint, step = {"model": model, "optimizer": optimizer}, args.folder / "checkpoint.pt", 0
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        for name, part in {**parts, "loader": loader}.items():
            part.load_state_dict(saved[name])
        step = saved["step"]

    epoch = loader.epoch
    while step < args.steps:
        loader.set_epoch(epoch)
        for batch in loader:
            targets = batch["ids"].masked_fill(batch["segments"] == 0, -100)[:, 1:]  # padding is segment 0
            loss = nn.functional.cross_entropy(model(batch["ids"][:, :-1]).flatten(0, 1), targets.flatten())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            step += 1
            if first:
                print(f"step {step}/{args.steps}  epoch {epoch}  loss {loss.item():.4f}", flush=True)
            if step % args.save_every == 0:
                # Packed rows can't be counted in advance, so every rank has to tell its position.
                saved = {"step": step, "loader": loader.state_dict(all_ranks=True)}
                if first:
                    unfinished = checkpoint.with_suffix(".tmp")
                    torch.save(saved | {name: part.state_dict() for name, part in parts.items()}, unfinished)
                    unfinished.replace(checkpoint)
            if step == args.steps:
                break
        epoch += 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="for the data and the checkpoint")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--save-every", type=int, default=20)
    parser.add_argument("--length", type=int, default=64)
    parser.add_argument("--batch-size", type=int, default=8)
    arguments = parser.parse_args()
    if not dist.is_torchelastic_launched():
        parser.error("start this script with torchrun, as --help shows")
    dist.init_process_group("gloo")
    main(arguments)
    dist.destroy_process_group()

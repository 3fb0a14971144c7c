"""Fine-tunes a small chat model to describe the functions of Python's standard library, with transformers' Trainer.

    python examples/chat.py runs/chat

Only the assistant's turns are trained on. Stop it and run it again, also under torchrun, and it goes on from its last
checkpoint. The answers are docstrings, by the Python Software Foundation. The model is Hugging Face's SmolLM2.
"""

import argparse
import importlib
import inspect
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import torch
import transformers
from transformers.trainer_utils import get_last_checkpoint

from arrowpipes import ArrowReader
from arrowpipes.hf import TrainerMixin

MODULES = ["math", "operator", "os", "shutil", "statistics", "inspect", "random", "time"]


class Trainer(TrainerMixin, transformers.Trainer):
    pass


def write_chats(path):
    chats = []
    for module in MODULES:
        for name, function in inspect.getmembers(importlib.import_module(module), inspect.isroutine):
            if function.__doc__ and not name.startswith("_"):
                question = f"What does {module}.{name} do?"
                answer = " ".join(inspect.getdoc(function).split("\n\n")[0].split())
                chats.append([{"role": "user", "content": question}, {"role": "assistant", "content": answer}])
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"messages": chats}), path)


def main(args):
    settings = transformers.TrainingArguments(
        args.folder,
        max_steps=args.steps,
        learning_rate=args.learning_rate,
        per_device_train_batch_size=2,
        logging_steps=5,
        save_steps=10,
        save_total_limit=1,
        report_to=[],
        use_cpu=not torch.accelerator.is_available(),
    )
    path = args.folder / "chats.parquet"
    with settings.main_process_first():
        if not path.exists():
            write_chats(path)

    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    chats, held_out = ArrowReader(path).arrow_tokenize(tokenizer, "messages").arrow_split(0.03)
    # Each chat stays whole, and arrow_labels restarts the positions, so that no chat attends to another in its row.
    packed = chats.arrow_shuffle().arrow_pack("input_ids", args.length, overflow="drop")

    model = transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    trainer = Trainer(model, settings, train_dataset=packed.arrow_labels(), eval_dataset=held_out.arrow_labels())
    trainer.train(get_last_checkpoint(args.folder))
    loss = trainer.evaluate()["eval_loss"]
    if trainer.is_world_process_zero():
        print(f"Held-out loss after {trainer.state.global_step} steps: {loss:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="for the data and the checkpoints")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name on the Hub, or a folder")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--length", type=int, default=256, help="the tokens in a packed row")
    parser.add_argument("--learning-rate", type=float, default=1e-4)
    main(parser.parse_args())

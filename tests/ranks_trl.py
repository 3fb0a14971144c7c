"""Raw rows in TRL's trainers, against a Dataset of the same rows. test_trl.py runs these on one rank and on two."""

import io
import json
import warnings
from pathlib import Path

import datasets
import pyarrow as pa
import torch
import torch.distributed as dist
import transformers
import trl
from launching import run_checks
from PIL import Image
from ranks_hf import of_all_ranks, ranks, same_weights, settings
from tokenizer_helpers import PARAGRAPHS, tiny_llama, wrapped_tokenizer

from arrowpipes import ArrowReader
from arrowpipes.hf import TrainerMixin

datasets.disable_progress_bars()
TEMPLATE = (
    "{% if tools %}{{ tools | tojson }}{% endif %}{{ greeting }}{% for m in messages %}<s>{{ m.role }}\n"
    "{% if m.role == 'assistant' %}{% generation %}{{ m.content }}"
    "{% for call in m.tool_calls or [] %}{{ call.function | tojson }}{% endfor %}</s>{% endgeneration %}"
    "{% else %}{{ m.content }}</s>{% endif %}{% endfor %}{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)
TEXTS = [" ".join(each.split()) for each in PARAGRAPHS if len(each) > 300][:18]
#: Two prompts are longer than any `max_length` here, so that 16 rows are left where a trainer leaves those out.
PROMPTS = [text[: 300 if number in (3, 10) else 10 + number] for number, text in enumerate(TEXTS)]
ANSWERS = [" " + text[100 : 105 + number] for number, text in enumerate(TEXTS)]


def user(text):
    return [{"role": "user", "content": text}]


def assistant(text):
    return [{"role": "assistant", "content": text}]


def each(make, count=18):
    return [make(prompt, answer) for prompt, answer in zip(PROMPTS[:count], ANSWERS)]


def reward_model():
    config = tiny_llama().config
    config.num_labels, config.pad_token_id = 1, 0
    return transformers.LlamaForSequenceClassification(config)


def by_length(completions, **columns):
    return [float(len(str(completion))) for completion in completions]


def build(kind, data, folder="run", given=None, **options):
    base = getattr(trl, f"{kind}Trainer")
    made = base if isinstance(data, datasets.Dataset) else type(base.__name__, (TrainerMixin, base), {})
    defaults = {"per_device_train_batch_size": 2, "train_sampling_strategy": "sequential", "learning_rate": 1e-2}
    arguments = {"model": reward_model() if kind == "Reward" else tiny_llama()}
    if kind == "DPO":
        arguments["ref_model"] = tiny_llama()
    if kind in ("GRPO", "RLOO"):
        arguments["reward_funcs"] = by_length
        defaults |= {"max_completion_length": 3, "shuffle_dataset": False, "beta": 0.0}
    args = settings(folder, getattr(trl, f"{kind}Config"), **defaults | options)
    arguments |= {"processing_class": wrapped_tokenizer(TEMPLATE)} | (given or {})
    return made(args=args, train_dataset=data, **arguments)


def plain(batch):
    if isinstance(batch, list):
        return batch
    return {key: value.tolist() if isinstance(value, torch.Tensor) else value for key, value in batch.items()}


def pipe_of(rows):
    return ArrowReader(pa.Table.from_pylist(rows))


def compare(kind, rows, given=None, pipe=None, **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The trainer leaves out")
        ours = build(kind, pipe or pipe_of(rows), given=given, **options).get_train_dataloader()
    theirs = build(kind, datasets.Dataset.from_list(rows), given=given, **options).get_train_dataloader()
    assert list(map(plain, ours)) == list(map(plain, theirs))
    assert len(ours) == len(theirs) > 1


def check_sft():
    compare("SFT", each(lambda p, a: {"text": p + a}, 16), max_length=24, truncation_mode="keep_end")
    compare("SFT", each(lambda p, a: {"prompt": p, "completion": a}), max_length=32)
    compare("SFT", each(lambda p, a: {"prompt": user(p), "completion": assistant(a)}), max_length=48, padding_free=True)
    chats = each(lambda p, a: {"messages": user(p) + assistant(a), "chat_template_kwargs": {"greeting": a[:3]}})
    compare("SFT", chats, max_length=48, assistant_only_loss=True, dataloader_num_workers=2)
    shared = each(lambda p, a: {"conversations": [{"from": "user", "value": p}, {"from": "assistant", "value": a}]}, 16)
    compare("SFT", shared)
    compare("SFT", each(lambda p, a: {"q": p, "a": a}, 16), {"formatting_func": lambda row: f"{row['q']}:{row['a']}"})


def check_sft_of_tokens():
    masked = each(
        lambda p, a: {
            "input_ids": list((p + a).encode()),
            "completion_mask": [0] * len(p.encode()) + [1] * len(a.encode()),
        }
    )
    compare("SFT", masked, max_length=40, completion_only_loss=True)
    compare("SFT", [{"input_ids": list(range(n, n + 7)), "seq_lengths": [3, 4]} for n in range(8)])


def check_tool_calls_from_json_lines():
    def chat(arguments):
        calls = [{"type": "function", "function": {"name": "f", "arguments": arguments}}]
        tools = [{"type": "function", "function": {"name": "f", "parameters": dict.fromkeys(arguments, "any")}}]
        return {"messages": [*user("Go"), {"role": "assistant", "content": "", "tool_calls": calls}], "tools": tools}

    rows = [chat({"city": "Oslo"}), chat({"b": 2, "a": 1}), chat({"a": 2.5}), chat({"a": 3})]
    path = Path(f"calls-{dist.get_rank() if ranks() > 1 else 0}.jsonl")
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    trainer = build("SFT", ArrowReader(path), per_device_train_batch_size=1, pad_to_multiple_of=None)
    found = of_all_ranks([batch["input_ids"][0].tolist() for batch in trainer.get_train_dataloader()])
    expected = [trainer.processing_class.apply_chat_template(row["messages"], row["tools"]) for row in rows]
    assert sorted(found) == sorted(each["input_ids"] for each in expected)


def llava():
    tokenizer = wrapped_tokenizer()
    tokenizer.add_special_tokens({"additional_special_tokens": ["<image>"]})
    template = "{% for m in messages %}{% for c in m.content %}{{ c.text or '<image>' }}{% endfor %}{% endfor %}"
    pixels = transformers.CLIPImageProcessor(size={"shortest_edge": 16}, crop_size=16)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.LlavaConfig(
        vision_config=transformers.CLIPVisionConfig(image_size=16, patch_size=8, **sizes),
        text_config=transformers.LlamaConfig(vocab_size=401, **sizes),
        image_token_index=400,
    )
    processor = transformers.LlavaProcessor(pixels, tokenizer, patch_size=8, chat_template=template)
    return {"model": transformers.LlavaForConditionalGeneration(config), "processing_class": processor}


def check_images():
    rows = []
    for number in range(8):
        Image.new("RGB", (20 + number, 20), (30 * number, 0, 99)).save(file := io.BytesIO(), "PNG")
        picture = {"bytes": file.getvalue(), "path": None}
        rows.append({"messages": user("What?") + assistant(ANSWERS[number]), "images": [picture]})
    data = datasets.Dataset.from_list(rows).cast_column("images", datasets.List(datasets.Image()))
    expected = list(map(plain, build("SFT", data, given=llava()).get_train_dataloader()))
    for pipe in (pipe_of(rows), pipe_of(rows).arrow_decode("images", mode="RGB")):
        trainer = build("SFT", pipe, given=llava(), max_steps=1, save_strategy="no")
        assert list(map(plain, trainer.get_train_dataloader())) == expected
    trainer.train()


PAIRS = each(lambda p, a: {"prompt": p, "chosen": a, "rejected": a[::-1]})
CHAT_PAIRS = each(
    lambda p, a: {"chosen": user(p) + assistant(a), "rejected": user(p) + assistant("No."), "margin": 0.5}
)


def check_preferences():
    for kind in ("DPO", "Reward"):
        compare(kind, PAIRS, max_length=64)
        compare(kind, CHAT_PAIRS, max_length=64)


QUESTIONS = [{"prompt": user(f"{number}?"), "number": number} for number in range(9)]


def check_copies_of_prompts():
    compare("GRPO", QUESTIONS, num_generations=2, num_iterations=2)
    # On two ranks, the second prompt's copies lie on both.
    compare("GRPO", QUESTIONS, num_generations=4, per_device_train_batch_size=3, steps_per_generation=4 // ranks())
    compare("RLOO", QUESTIONS, num_generations=2, gradient_accumulation_steps=2, dataloader_num_workers=2)


def check_training_evaluates_and_resumes_exactly():
    texts = each(lambda p, a: {"prompt": p, "completion": a})
    runs = [
        ("SFT", texts, {"max_length": 32}),
        ("SFT", texts, {"max_length": 80, "packing": True, "per_device_train_batch_size": 1, "eval_packing": False}),
        ("DPO", PAIRS, {"max_length": 64}),
        ("Reward", PAIRS, {"max_length": 64}),
        ("GRPO", QUESTIONS, {"num_generations": 2, "per_device_eval_batch_size": 2}),
    ]
    for number, (kind, rows, options) in enumerate(runs):
        trainers = []
        for checkpoint in (None, f"resumed-{number}/checkpoint-5"):
            given = {"eval_dataset": pipe_of(rows[:5])}
            options |= {"num_train_epochs": 2, "save_steps": 5, "save_strategy": "no" if checkpoint else "steps"}
            trainer = build(kind, pipe_of(rows).arrow_shuffle(), f"resumed-{number}", given, **options)
            trainer.train(checkpoint)
            trainer.accelerator.wait_for_everyone()
            assert trainer.state.global_step == trainer.state.max_steps > 5
            trainers.append(trainer)
        assert same_weights(*trainers), kind
        if kind == "GRPO":
            assert "eval_reward" in trainer.evaluate() | trainer.state.log_history[-1]
        else:
            assert trainer.evaluate()["eval_loss"] == trainer.evaluate({"a": pipe_of(rows[:5])})["eval_a_loss"]


def check_a_resume_between_two_uses_of_a_generation():
    def run(checkpoint):
        seen = []
        options = {"num_generations": 2, "num_iterations": 3, "max_steps": 8, "save_steps": 2}
        trainer = build("GRPO", pipe_of(QUESTIONS).arrow_shuffle().arrow_repeat(), "midway", **options)
        step = trainer.training_step
        trainer.training_step = lambda model, rows, count: seen.append(rows[0]["number"]) or step(model, rows, count)
        trainer.train(checkpoint)
        trainer.accelerator.wait_for_everyone()
        return seen

    whole = run(None)
    assert whole == [whole[0]] * 3 + [whole[3]] * 3 + [whole[6]] * 2
    assert run("midway/checkpoint-4") == whole[4:] and run("midway/checkpoint-6") == whole[6:]


if __name__ == "__main__":
    run_checks(globals())

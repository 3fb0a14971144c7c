"""A text file of 100,000 rows, and one of ten times as many, is read for the first time: detecting its dialect,
converting it to the cached Arrow copy and reading that. It is one try in a fresh process. Time counts as growing in
step with the data if the larger file keeps 80% of the speed. `pyarrow` reads the larger file whole into memory; it
can't read a JSON array.

`gpt2` and `smollm2` are the whole job `text` with those tokenizers, on the tokenizers 0.x that transformers installs.
The expert's loop has tokenizers 1.0, and `bare` is SmolLM2's tokenizer alone, on the first 4,000 texts. `chats` are
3,000 conversations of one to five exchanges, under SmolLM2's template and under TRL's version of it with
`{% generation %}`, which `apply_chat_template` needs for a mask. Their clock starts before the pipe is built.
`engine memory` tokenizes random words.
"""

from __future__ import annotations

import importlib.util
import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq

from ..jobs import data
from ..measuring import MemoryGrowth
from ..model import SPEED, Case, Comparison, Suite, Target
from ..workloads import CACHE
from . import jobs

ROWS = 100_000
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
PYARROW_READERS = {"csv": pyarrow.csv.read_csv, "csv.gz": pyarrow.csv.read_csv, "jsonl": pyarrow.json.read_json}


def _path(suffix: str, times: int) -> Path:
    return CACHE / "text-formats" / f"x{times}.{suffix}"


def _write(suffix: str) -> None:
    if _path(suffix, 10).exists():
        return
    rng = np.random.default_rng(0)
    notes = [f"note {first}, on item {second}" for first, second in rng.integers(0, 10**6, (ROWS, 2))]
    table = pa.table({"id": np.arange(ROWS), "score": rng.random(ROWS), "kept": rng.random(ROWS) < 0.5, "note": notes})
    lines = [] if "csv" in suffix else [json.dumps(row) for row in table.to_pylist()]
    for times in (1, 10):
        unfinished = _path(suffix, times).with_name(f"partial.{suffix}")
        unfinished.parent.mkdir(parents=True, exist_ok=True)
        with pa.output_stream(unfinished) as out:  # compresses if the suffix says so
            if "csv" in suffix:
                pyarrow.csv.write_csv(pa.concat_tables([table] * times), out)
            else:
                out.write(("\n".join(lines * times) if suffix == "jsonl" else f"[{','.join(lines * times)}]").encode())
        unfinished.replace(_path(suffix, times))


def measure(contender: str, suffix: str, times: int) -> dict:
    from arrowpipes import ArrowReader

    # Lazy imports would slow only the smaller file, and so flatter the larger one.
    for name, text in {"warm.csv": "id,note\n1,a\n", "warm.jsonl": '{"id": 1, "note": "a"}\n'}.items():
        Path(name).write_text(text)
        list(ArrowReader(name))
    path = _path(suffix, times)
    with MemoryGrowth() as growth:
        start = time.perf_counter()
        rows = sum(map(len, ArrowReader(path))) if contender == "arrowpipes" else len(PYARROW_READERS[suffix](path))
        seconds = time.perf_counter() - start
    np.testing.assert_equal(rows, ROWS * times)
    return {"rows_per_s": rows / seconds, "growth_mib": growth.mib}


def _comparison(suffix: str) -> Comparison:
    sides = [("arrowpipes", 1), ("arrowpipes", 10)] + [("pyarrow", 10)] * (suffix in PYARROW_READERS)
    cases = {f"{each} {n}x": Case(measure, {"contender": each, "suffix": suffix, "times": n}) for each, n in sides}
    larger, usual = ("arrowpipes 10x",), ("arrowpipes 1x",)
    targets = [Target(larger, usual, 0.8), Target(larger, usual, at_most=10, metric="growth_mib")]
    if suffix in ("csv", "jsonl"):
        targets.append(Target(larger, ("pyarrow 10x",), 0.5))
    return Comparison(suffix, cases, targets, partial(_write, suffix))


def _smollm():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(SMOLLM)


def _prepare_tokens() -> None:
    data.prepare(data.JOBS["text"])
    _smollm()  # the cases run offline


def _rates(work: Callable[[], int]) -> dict:
    start, cpu = time.perf_counter(), time.process_time()
    tokens = work()
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu
    return {"tokens": tokens, "tokens_per_s": tokens / seconds, "tokens_per_cpu_s": tokens / cpu_seconds}


def measure_job(contender: str) -> dict:
    job = data.JOBS["text"]
    jobs.get_ready(contender, job)
    return _rates(lambda: sum(map(data.units_in, jobs.batches_of(contender, job))))


def measure_smollm(contender: str) -> dict:
    job, tokenizer = data.JOBS["text"], _smollm()
    jobs.get_ready("arrowpipes", job)
    if contender == "bare":
        texts = pq.read_table(job.paths()[0])["text"][:4000].to_pylist()
        return _rates(lambda: sum(map(len, tokenizer.backend_tokenizer.encode_batch_fast(texts))))
    from arrowpipes import ArrowLoader, ArrowReader

    def epoch() -> int:
        pipe = ArrowReader(job.paths()).arrow_shuffle(job.buffer).arrow_tokenize(tokenizer)
        pipe = pipe.arrow_pack("input_ids", data.LENGTH, eos=tokenizer.eos_token_id)
        return sum(map(data.units_in, ArrowLoader(pipe.arrow_batch(job.batch).arrow_to_tensor())))

    return _rates(epoch)


def measure_chats(contender: str, template: str) -> dict:
    from arrowpipes import ArrowReader

    tokenizer, rng = _smollm(), np.random.default_rng(0)
    stock = Path(importlib.util.find_spec("trl").origin).with_name("chat_templates")
    tokenizer.chat_template = (stock / f"{template}.jinja").read_text("utf-8")
    texts = iter(pq.read_table(data.JOBS["text"].paths()[:2])["text"].to_pylist())
    chats = [
        [{"role": role, "content": next(texts)[:size]} for role, size in [("user", 200), ("assistant", 800)] * turns]
        for turns in rng.integers(1, 6, 3000)
    ]
    table = pa.table({"messages": chats})

    def ours() -> int:
        parts = ArrowReader(table).arrow_tokenize(tokenizer, "messages")
        return sum(len(chunk.flatten()) for part in parts for chunk in part["loss_mask"].chunks)

    def theirs() -> int:
        encode = partial(tokenizer.apply_chat_template, return_assistant_tokens_mask=True)
        return sum(len(encode(chat)["assistant_masks"]) for chat in chats)

    return _rates(ours if contender == "arrowpipes" else theirs)


def measure_memory(millions: int) -> dict:
    """Words that never come again are the worst case for a cache. Each pass has new threads."""
    from arrowpipes import ArrowReader

    def words(table: pa.Table) -> dict:
        letters = np.random.default_rng().choice(np.frombuffer(b"etaoinshrdlucm  ", np.uint8), (len(table), 4000))
        return {"text": [row.tobytes().decode() for row in letters]}

    pipe = ArrowReader(pa.table({"row": np.arange(2500)})).arrow_map(words).arrow_tokenize(data.tokenizer())
    tokens = 0
    with MemoryGrowth() as growth:
        while tokens < millions * 1e6:
            tokens += sum(len(chunk.flatten()) for part in pipe for chunk in part["input_ids"].chunks)
    return {"growth_mib": growth.mib}


def _token_comparisons() -> list[Comparison]:
    job = {
        label: Case(measure_job, {"contender": label}, apart=label == "expert", repeated=True)
        for label in ("arrowpipes", "expert")
    }
    smollm = {label: Case(measure_smollm, {"contender": label}) for label in ("arrowpipes", "bare")}
    chats = {
        "arrowpipes": Case(measure_chats, {"contender": "arrowpipes", "template": "smollm2"}),
        "arrowpipes tagged": Case(measure_chats, {"contender": "arrowpipes", "template": "smollm2_training"}),
        "transformers": Case(measure_chats, {"contender": "transformers", "template": "smollm2_training"}),
    }
    by_cpu = [Target((label,), ("transformers",), 1, metric="tokens_per_cpu_s") for label in list(chats)[:2]]
    ours = ("arrowpipes",)
    memory = {f"{n} million": Case(measure_memory, {"millions": n}) for n in (30, 300)}
    bounded = Target(("300 million",), ("30 million",), at_most=1.5, metric="growth_mib")
    return [
        Comparison("gpt2", job, [Target(ours, ("expert",), 0.9, metric="tokens_per_s")], _prepare_tokens),
        Comparison("smollm2", smollm, [Target(ours, ("bare",), 10, metric="tokens_per_s")], _prepare_tokens),
        Comparison("chats", chats, by_cpu, _prepare_tokens),
        Comparison("engine memory", memory, [bounded], _prepare_tokens),
    ]


SUITE = Suite(
    "text",
    "Text formats and tokenizing",
    __doc__,
    SPEED
    | {"growth_mib": "Growth in MiB", "tokens_per_s": "Tokens a second", "tokens_per_cpu_s": "Tokens a CPU second"},
    [*(_comparison(suffix) for suffix in ("csv", "csv.gz", "jsonl", "json")), *_token_comparisons()],
)

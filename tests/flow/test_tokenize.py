"""Tokenizing text."""

import os
import pickle
import subprocess
import sys
import tempfile
from itertools import compress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from filelock import FileLock
from forking import python
from sources_helpers import write
from stage_helpers import values, with_workers
from tokenizer_helpers import PARAGRAPHS, small_tokenizer, wrapped_tokenizer

from arrowpipes import ArrowLoader, ArrowReader
from arrowpipes._columns.sequences import encoders

TEXTS = [*PARAGRAPHS[:300], "", "naïve 日本語 🙂", "a </s> b <|end|>"]


def ids(tokenizer, column=TEXTS, **options):
    return values(ArrowReader(pa.table({"text": column})).arrow_tokenize(tokenizer, **options), "input_ids")


@pytest.mark.parametrize("special", [True, False])
@pytest.mark.parametrize("max_length", [None, 12])
def test_the_ids_are_each_librarys_own(special, max_length):
    import tiktoken
    from transformers import ByT5Tokenizer

    options = {"add_special_tokens": special, "max_length": max_length}
    for tokenizer in wrapped_tokenizer(), ByT5Tokenizer():
        assert ids(tokenizer, **options) == tokenizer(TEXTS, truncation=bool(max_length), **options)["input_ids"]

    reference = small_tokenizer()
    if max_length:
        reference.enable_truncation(max_length)
    assert ids(small_tokenizer(), **options) == [reference.encode(t, add_special_tokens=special).ids for t in TEXTS]

    ranks = {bytes([byte]): byte for byte in range(256)} | {b"th": 256, b"the": 257}
    encoding = tiktoken.Encoding("small", pat_str=r"\s?\S+|\s+", mergeable_ranks=ranks, special_tokens={"<|end|>": 258})
    assert ids(encoding, **options) == [encoding.encode_ordinary(text)[:max_length] for text in TEXTS]


def test_the_last_bit_of_a_unigram_score_decides_as_in_the_tokenizer():
    import tokenizers

    scores = np.random.default_rng(0).uniform(-8, -2, 200).astype("float32").tolist()  # as SentencePiece stores them
    letters = [chr(0x4E00 + number) for number in range(200)]
    pieces = [*zip(letters, scores), *((letter * 2, 2 * score) for letter, score in zip(letters, scores))]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.Unigram([("<unk>", 0.0), *pieces], 0, False))
    texts = [letter * 2 for letter in letters]
    pipe = ArrowReader(pa.table({"text": texts})).arrow_tokenize(tokenizer)
    expected = [tokenizer.encode(text).ids for text in texts]
    assert values(pipe, "input_ids") == values(pickle.loads(pickle.dumps(pipe)), "input_ids") == expected


def test_settings_are_followed_but_for_padding_and_are_left_as_they_were():
    tokenizer = small_tokenizer()
    tokenizer.enable_truncation(20)
    tokenizer.encode_special_tokens = True
    expected = [tokenizer.encode(text).ids for text in TEXTS]
    tokenizer.enable_padding(length=30)
    pipe = ArrowReader(pa.table({"text": TEXTS})).arrow_tokenize(tokenizer)
    assert values(pipe, "input_ids") == values(pickle.loads(pickle.dumps(pipe)), "input_ids") == expected
    assert tokenizer.padding["length"] == 30

    wrapped = wrapped_tokenizer()
    wrapped(TEXTS, padding=True, truncation=True, max_length=5)  # which stay set on its backend
    pipe = ArrowReader(pa.table({"text": TEXTS})).arrow_tokenize(wrapped)
    assert values(pickle.loads(pickle.dumps(pipe)), "input_ids") == wrapped(TEXTS)["input_ids"]


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.string_view(), "dictionary"])
def test_nulls_stay_null_in_any_kind_of_string(kind):
    column = pa.array([None, "is", None, ""])
    column = column.dictionary_encode() if kind == "dictionary" else column.cast(kind)
    assert ids(small_tokenizer(), column) == [None, small_tokenizer().encode("is").ids, None, [1, 2]]
    assert ids(small_tokenizer(), column[:1]) == [None]


def test_forked_workers_tokenize_after_the_parent_has(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "true")  # with which the library itself would hang in a fork
    tokenizer = small_tokenizer()
    expected = [each.ids for each in tokenizer.encode_batch(TEXTS)]
    path = write(tmp_path / "a.parquet", pa.table({"text": TEXTS, "id": range(len(TEXTS))}), group=40)
    shuffled = ArrowReader(path).arrow_shuffle(100)
    for pipe in shuffled.arrow_tokenize(tokenizer).arrow_batch(16), shuffled.arrow_batch(16).arrow_tokenize(tokenizer):
        assert len(pipe) == 19 and pipe.schema.names == ["input_ids", "id"]
        assert pa.concat_tables(with_workers(pipe)).sort_by("id")["input_ids"].to_pylist() == expected


def test_the_first_batch_waits_for_few_documents(monkeypatch):
    seen, encode = [], encoders._Uncompiled.encode
    pipe = ArrowReader(pa.table({"text": ["word " * 600] * 20_000})).arrow_tokenize(small_tokenizer())
    monkeypatch.setattr(encoders._Uncompiled, "encode", lambda self, texts: seen.extend(texts) or encode(self, texts))
    monkeypatch.setattr("arrowpipes._runtime.host.Topology.threads", 2)
    assert len(next(iter(pipe.arrow_pack("input_ids", 2048).arrow_batch(8)))) == 8
    assert 8 <= len(seen) < 1000


def test_packed_text_resumes_in_every_window_and_knows_its_tokenizer():
    def loader(tokenizer):
        reader = ArrowReader(pa.table({"text": PARAGRAPHS[:700]})).arrow_shuffle(90).arrow_repeat(2)
        return ArrowLoader(reader.arrow_tokenize(tokenizer).arrow_pack("input_ids", 256).arrow_batch(32))

    first = loader(small_tokenizer())
    batches, states = zip(*((batch, first.state_dict()) for batch in first))
    assert len(batches) > 10
    for number in range(0, len(batches), 3):
        resumed = loader(wrapped_tokenizer())
        resumed.load_state_dict(states[number])
        assert values(resumed, "input_ids") == values(batches[number + 1 :], "input_ids")
    with pytest.raises(ValueError, match="arrow_tokenize"):
        loader(small_tokenizer(401)).load_state_dict(states[0])


@pytest.mark.parametrize("max_length", [None, 5])
def test_special_tokens_that_a_text_has_are_not_added_again(max_length):
    texts = ["is a list of names", "", "is"]
    expected = wrapped_tokenizer()(texts, truncation=bool(max_length), max_length=max_length)["input_ids"]
    for form in "<s>{}", "{}</s>", "<s>{}</s>":
        assert ids(wrapped_tokenizer(), list(map(form.format, texts)), max_length=max_length) == expected
    assert ids(small_tokenizer(), ["</s><s>", "<s><s>"]) == [[1, 2, 1, 2], [1, 1, 2]]


def test_eos_ends_each_text_once():
    plain = small_tokenizer().encode("is", add_special_tokens=False).ids
    assert ids(small_tokenizer(), ["is", "is</s>"], add_special_tokens=False, eos=2) == [[*plain, 2]] * 2
    assert ids(small_tokenizer(), ["is"], eos=2) == [[1, *plain, 2]]


def test_max_length_keeps_the_side_that_the_tokenizer_keeps():
    from transformers import ByT5Tokenizer

    for tokenizer in wrapped_tokenizer(), ByT5Tokenizer():
        tokenizer.truncation_side = "left"
        assert ids(tokenizer, max_length=9) == tokenizer(TEXTS, truncation=True, max_length=9)["input_ids"]
    bare = small_tokenizer()
    bare.enable_truncation(100, direction="left")
    found = ids(bare, max_length=9)
    bare.enable_truncation(9, direction="left")
    assert found == [each.ids for each in bare.encode_batch(TEXTS)]


@pytest.mark.parametrize(
    ("options", "learnt"),
    [({}, [" a list</s>", "</s>"]), ({"add_special_tokens": False}, [" a list", "</s>"])],
)
def test_a_completion_of_text_is_learnt_with_its_end(options, learnt):
    tokenizer = wrapped_tokenizer()
    table = pa.table({"n": [1, 2, 3], "prompt": ["It is", "No", None], "completion": [" a list", "</s>", None]})
    found = ArrowReader(table).arrow_tokenize(tokenizer, ("prompt", "completion"), **options).peek()
    assert found.column_names == ["n", "input_ids", "loss_mask"]
    first, second, null = found.to_pylist()
    assert first["input_ids"] == tokenizer("It is a list", **options)["input_ids"]
    assert [tokenizer.decode(list(compress(row["input_ids"], row["loss_mask"]))) for row in (first, second)] == learnt
    assert null == {"n": 3, "input_ids": None, "loss_mask": None}


def test_a_completion_that_is_cut_off_does_not_teach_an_early_end():
    table = pa.table({"prompt": ["a", "a list of many names"], "completion": [" is", " is"]})
    pipe = ArrowReader(table).arrow_tokenize(small_tokenizer(), ("prompt", "completion"), max_length=5)
    with pytest.warns(UserWarning) as caught:
        assert list(map(any, values(pipe, "loss_mask"))) == [True, False]
    assert "row 1, since max_length=5 cuts off the completion" in str(caught[0].message)


def test_what_is_refused():
    with pytest.raises(TypeError, match="Load it first"):
        ids("gpt2")
    with pytest.raises(TypeError, match="'text' is int64"):
        ids(small_tokenizer(), [1])
    with pytest.raises(TypeError, match="a prompt and its completion"):
        ArrowReader(pa.table({"text": ["a"]})).arrow_tokenize(small_tokenizer(), ("text", "b", "c"))
    with pytest.raises(ValueError, match=r"not valid UTF-8 at .*row 1"):
        ids(small_tokenizer(), pa.array([b"a", b"\xff"]).view(pa.string()))
    with pytest.raises(ValueError, match="column 'input_ids' already"):
        ArrowReader(pa.table({"text": ["a"], "input_ids": [1]})).arrow_tokenize(small_tokenizer())


@pytest.fixture(scope="session")
def tokenizers_1():
    """A folder to put on a child's PYTHONPATH. transformers keeps the installed tokenizers at 0.x."""
    folder = Path(sys.prefix, "tokenizers-1")
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=sys.prefix) as scratch:
                target = Path(scratch, "target")
                pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", target]
                subprocess.run([*pip, "tokenizers>=1,<2"], check=True)
                target.rename(folder)
    return folder


CHILD = """
import pickle, sys, pyarrow as pa, tokenizers
from arrowpipes import ArrowLoader, ArrowReader

json, texts, expected, label = pickle.load(open(sys.argv[1], "rb"))
tokenizer = tokenizers.Tokenizer.from_str(json)
tokenizer.padding = tokenizers.Padding(length=30)
reader = ArrowReader(pa.table({"text": texts}))
for given in tokenizer, tokenizer.compile():
    pipe = pickle.loads(pickle.dumps(reader.arrow_tokenize(given, max_length=40)))
    assert pa.concat_tables(pipe)["input_ids"].to_pylist() == expected
    assert str(pipe) == label.replace("fastokens", "tokenizers")
tokenizer.truncation = tokenizers.Truncation(max_length=7, direction="left")
tokenizer.padding = None
for given in tokenizer, tokenizer.compile():
    found = pa.concat_tables(reader.arrow_tokenize(given))["input_ids"].to_pylist()
    assert found == [each.ids for each in tokenizer.compile().encode_batch(texts)]
assert sorted(pa.concat_tables(ArrowLoader(pipe, num_workers=2))["input_ids"].to_pylist()) == sorted(expected)
"""


def test_tokenizers_1_gives_the_same_ids_under_the_same_label(tokenizers_1, tmp_path):
    pipe = ArrowReader(pa.table({"text": TEXTS})).arrow_tokenize(small_tokenizer(), max_length=40)
    given = tmp_path / "given"
    given.write_bytes(pickle.dumps((small_tokenizer().to_str(), TEXTS, values(pipe, "input_ids"), str(pipe))))
    path = os.pathsep.join([str(tokenizers_1), str(Path(__file__).resolve().parents[2])])
    done = python("-c", CHILD, given, env=os.environ | {"PYTHONPATH": path})
    assert done.returncode == 0, done.stderr


THREADS_CHILD = """
import sys, threading, pyarrow as pa, tokenizers
from arrowpipes import ArrowReader
from arrowpipes._flow.steps import tokenizing
from arrowpipes._util import threads

threads.usable_cpus = tokenizing.usable_cpus = lambda: 2
set_max_threads, turned_off = tokenizers.set_max_threads, threading.Event()
set_max_threads(3)
tokenizers.set_max_threads = lambda count: (set_max_threads(count), count == 1 and turned_off.set())
tokenizer = tokenizers.Tokenizer.from_file(sys.argv[1])
batches = iter(ArrowReader(pa.table({"text": ["some words"] * 2000})).arrow_tokenize(tokenizer).arrow_batch(10))
next(batches)
assert turned_off.wait(60)
assert len(list(batches)) == 199
assert tokenizers.get_max_threads() == 3
"""


def test_tokenizers_1_has_its_threads_off_only_while_the_pipes_own_encode(tokenizers_1, tmp_path):
    small_tokenizer().save(str(tmp_path / "tokenizer.json"))
    path = os.pathsep.join([str(tokenizers_1), str(Path(__file__).resolve().parents[2])])
    done = python("-c", THREADS_CHILD, tmp_path / "tokenizer.json", env=os.environ | {"PYTHONPATH": path})
    assert done.returncode == 0, done.stderr

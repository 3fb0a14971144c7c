"""Conversations to ids and masks. transformers and TRL are the reference."""

import importlib.util
import json
import re
import sys
from itertools import groupby
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from stage_helpers import values
from tokenizer_helpers import TEMPLATE, small_tokenizer, wrapped_tokenizer

from arrowpipes import ArrowLoader, ArrowReader

TAGGED = TEMPLATE.replace(
    "{{ m.content }}</s>",
    "{% if m.role == 'assistant' %}{% generation %}{{ m.content }}</s>{% endgeneration %}"
    "{% else %}{{ m.content }}</s>{% endif %}",
)
#: It shows all that it is given.
DUMP = (
    "{{ tools | tojson }}{{ effort }}{% for m in messages %}{{ m.role }}:{{ m.content | default('') | tojson }}"
    "{{ m.tool_calls | default('') | tojson }}{% endfor %}"
)


def stock():
    """The folder of TRL's templates. Importing TRL would take seconds."""
    found = importlib.util.find_spec("trl") or pytest.skip("TRL is not installed")
    return Path(found.origin).with_name("chat_templates")


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **more):
    return {"role": "assistant", "content": content, **more}


def calling(**arguments):
    call = {"id": "abcdefghi", "type": "function", "function": {"name": "f", "arguments": arguments}}
    return assistant("", tool_calls=[call])


def result(content):
    return {"role": "tool", "name": "f", "tool_call_id": "abcdefghi", "content": content}


def parts(text):
    return [{"type": "text", "text": text}]


def tool(**properties):
    described = {name: {"type": kind, "description": name} for name, kind in properties.items()}
    parameters = {"type": "object", "properties": described}
    return {"type": "function", "function": {"name": "f", "description": "Does it", "parameters": parameters}}


CHAT = [
    {"role": "system", "content": "Be brief."},
    user("Is it a list?"),
    assistant("Yes, naïve 🙂"),
    user("Yes?"),
    assistant("No."),
]
#: What is asked or given is ASK and a digit, and what the assistant writes is SAY and a digit.
ROWS = [
    {"messages": [user("ASK1 é"), assistant("SAY1 🙂"), user("ASK2"), assistant("SAY2")]},
    {
        "messages": [
            {"role": "system", "content": "ASK0"},
            *(user("ASK1"), assistant("SAY1", reasoning_content="SAY2"), user("ASK2"), assistant("SAY3"), user("ASK3")),
        ],
        "chat_template_kwargs": {"enable_thinking": False},
    },
    {
        "messages": [
            *(user("ASK1"), calling(a="SAY1", n=3), result("ASK2"), assistant("SAY2")),
            *(user("ASK3"), calling(n=2.5, b="SAY3"), result("ASK4"), assistant("SAY4")),
        ],
        "tools": [tool(n="number", a="string"), tool(b="string", n="number")],
    },
    {"messages": [user([{"type": "image"}, *parts("ASK1")]), assistant(parts("SAY1")), user(parts("ASK2"))]},
]


def jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def tokenized(source, tokenizer, column="messages", **options):
    return pa.concat_tables(ArrowReader(source).arrow_tokenize(tokenizer, column, **options)).to_pylist()


def reference(tokenizer, row, **options):
    arguments = row.get("chat_template_kwargs") or {}
    options.setdefault("return_dict", options.get("tokenize", True))
    return tokenizer.apply_chat_template(row["messages"], row.get("tools"), **arguments, **options)


def learnt(tokenizer, row, ids="input_ids", mask="loss_mask"):
    """The text of each run of tokens that are trained on."""
    runs = groupby(zip(row[ids], row[mask], strict=True), lambda pair: pair[1])
    return [tokenizer.decode([token for token, _ in run]) for flag, run in runs if flag]


def test_every_template_of_trl_gives_transformers_ids_and_learns_the_answers(tmp_path):
    tokenizer, path = wrapped_tokenizer(), jsonl(tmp_path / "chats.jsonl", ROWS)
    tokenizer.bos_token = "<s>"
    table, compared = pa.concat_tables(ArrowReader(path)), 0
    for file in sorted(stock().glob("*.jinja")):
        tokenizer.chat_template = file.read_text(encoding="utf-8")
        tagged = "endgeneration" in tokenizer.chat_template
        expected = {}
        for number, row in enumerate(ROWS):
            try:
                expected[number] = reference(tokenizer, row, return_assistant_tokens_mask=tagged)
            except Exception:  # this template has no tools, or no parts
                continue
        if not expected:
            continue
        for row, wanted in zip(tokenized(table.take(list(expected)), tokenizer), expected.values(), strict=True):
            assert row["input_ids"] == wanted["input_ids"], file.name
            turns = learnt(tokenizer, row)
            text = "".join(turns)
            if tagged:
                assert row["loss_mask"] == wanted["assistant_masks"], file.name
            else:
                assert re.findall(r"(?:ASK|SAY)\d", text) == re.findall(r"SAY\d", tokenizer.decode(row["input_ids"]))
                assert not any(re.search(r"(?i)assistant|model\n", turn[:30]) for turn in turns), file.name
            compared += 1
    assert compared > 300


@pytest.mark.parametrize(
    ("name", "turns"),
    [
        ("qwen3", ["SAY1 🙂<|im_end|>\n", "<think>\n\n</think>\n\nSAY2<|im_end|>\n"]),
        ("gptoss", ["<|channel|>final<|message|>SAY1 🙂<|end|>", "<|channel|>final<|message|>SAY2<|return|>"]),
        ("phi3", ["SAY1 🙂<|end|>\n", "SAY2<|end|>\n</s>"]),
    ],
)
def test_templates_that_rewrite_earlier_turns(name, turns):
    tokenizer = wrapped_tokenizer((stock() / f"{name}.jinja").read_text(encoding="utf-8"))
    assert learnt(tokenizer, tokenized(pa.Table.from_pylist(ROWS[:1]), tokenizer)[0]) == turns


BY_INDEX = TEMPLATE.replace("for m in messages %}", "for i in range(messages | length) %}{% set m = messages[i] %}")
TRIMMED = "{% filter trim %} " + TAGGED + " {% endfilter %}"


@pytest.mark.parametrize("template", [TEMPLATE, TAGGED, BY_INDEX, TRIMMED], ids=["plain", "tagged", "index", "filter"])
@pytest.mark.parametrize("engine", ["fastokens", "tokenizers"])
def test_the_mask_marks_the_assistants_turns_with_their_ends(template, engine, monkeypatch):
    if engine == "tokenizers":
        monkeypatch.setitem(sys.modules, "fastokens", None)
    tokenizer = wrapped_tokenizer(template)
    table = pa.table({"messages": [CHAT, None, []]})
    assert f"engine={engine!r}" in repr(ArrowReader(table).arrow_tokenize(tokenizer, "messages"))
    whole, null, nothing = tokenized(table, tokenizer)
    assert whole["input_ids"] == tokenizer.apply_chat_template(CHAT, return_dict=True)["input_ids"]
    assert learnt(tokenizer, whole) == ["Yes, naïve 🙂</s>", "No.</s>"]
    assert null == {"input_ids": None, "loss_mask": None} and nothing == {"input_ids": [], "loss_mask": []}
    cut = len(whole["input_ids"]) - 2
    assert tokenized(table, tokenizer, max_length=cut)[0] == {name: items[:cut] for name, items in whole.items()}
    tokenizer.truncation_side = "left"
    assert tokenized(table, tokenizer, max_length=9)[0] == {name: items[-9:] for name, items in whole.items()}


def test_the_assistant_may_begin():
    tokenizer = wrapped_tokenizer(TEMPLATE)
    (row,) = tokenized(pa.table({"messages": [CHAT[2:]]}), tokenizer)
    assert learnt(tokenizer, row) == ["Yes, naïve 🙂</s>", "No.</s>"]


FLAT = {"messages": CHAT}
CALLS = [
    {"messages": [user("Go"), calling(x=3, y=None, z={"b": 1, "a": []})], "tools": [tool(x="integer", y="null")]},
    {"messages": [user("Go"), calling(z={"a": [1], "b": 2}, x=2.5)], "tools": [tool(y="null", x="number")]},
    {"messages": [user("Go"), calling(x="2024-01-31")], "chat_template_kwargs": {"effort": 1}},
]
MIXED = {"messages": [user(parts("What?")), assistant("3"), result({"k": 1}), result('{"k": 1}')]}


@pytest.mark.filterwarnings("ignore:.*holds a single object")
@pytest.mark.parametrize(
    "files",
    [
        [CALLS],
        [CALLS[:2]],
        [[FLAT] * 2100 + CALLS],
        [[FLAT] * 2100 + [MIXED]],
        [[FLAT], CALLS],
        [CALLS, [MIXED], [FLAT]],
    ],
    ids=["one file", "one type", "late", "late parts", "two files", "three files"],
)
def test_json_lines_reach_the_template_as_written(tmp_path, files):
    tokenizer = wrapped_tokenizer(DUMP)
    for number, rows in enumerate(files):
        jsonl(tmp_path / f"{number}.jsonl", rows)
    rows = [row for rows in files for row in rows][-5:]
    source = ArrowReader(sorted(tmp_path.glob("*.jsonl")))
    source.arrow_skip(sum(map(len, files)) - len(rows)).write(tmp_path / "written")
    found = [tokenizer.decode(row["input_ids"]) for row in tokenized(tmp_path / "written", tokenizer)]
    assert found == [reference(tokenizer, row, tokenize=False) for row in rows]


def test_only_the_free_parts_of_a_chat_are_read_as_json(tmp_path):
    other = {"cast": [{"role": "Hamlet", "actor": {"age": 30}}], "tools": [{"name": "saw"}]}
    assert pa.concat_tables(ArrowReader(jsonl(tmp_path / "other.jsonl", [other] * 2))).to_pylist() == [other] * 2
    message = ArrowReader(jsonl(tmp_path / "calls.jsonl", CALLS)).schema.field("messages").type.value_type
    assert message == pa.struct({"role": pa.string(), "content": pa.string(), "tool_calls": pa.list_(pa.json_())})


@pytest.mark.skipif(pa.array([{"b": 0, "a": 0}]).type[0].name == "a", reason="this pyarrow sorts the keys of dicts")
def test_stored_structs_lose_their_nulls_and_stored_json_is_parsed(tmp_path):
    import datasets

    tokenizer = wrapped_tokenizer(DUMP)
    rows = [
        {"messages": [user("Go"), calling(city="Oslo")], "tools": [tool(city="string")]},
        {"messages": [user("Go"), calling(n=3)], "tools": [tool(n="integer")]},
    ]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "structs.parquet")
    as_text = pa.Table.from_pylist([row | {"tools": json.dumps(row["tools"])} for row in rows])
    features = datasets.Features({"messages": datasets.Json(), "tools": datasets.List(datasets.Json())})
    stored = datasets.Dataset.from_list(rows, on_mixed_types="use_json"), datasets.Dataset.from_list(rows, features)
    for source in tmp_path / "structs.parquet", as_text, *stored:
        found = [row["input_ids"] for row in tokenized(source, tokenizer)]
        assert found == [reference(tokenizer, row)["input_ids"] for row in rows]


@pytest.mark.parametrize("keys", [("from", "value"), ("role", "content")])
def test_sharegpt(keys):
    tokenizer = wrapped_tokenizer(DUMP)
    call = {"name": "f", "arguments": {"n": 3}}
    turns = [("human", "Go"), ("function_call", json.dumps(call)), ("observation", "4"), ("gpt", "Four")]
    table = pa.table({"conversations": [[dict(zip(keys, turn)) for turn in turns]]})
    called = assistant("", tool_calls=[{"type": "function", "function": call}])
    expected = tokenizer.apply_chat_template([user("Go"), called, result("4"), assistant("Four")], return_dict=True)
    assert tokenized(table, tokenizer, "conversations")[0]["input_ids"] == expected["input_ids"]


@pytest.mark.parametrize("name", ["qwen3", "llama3_1", "deepseekv3"])
def test_a_prompt_and_a_completion_are_split_as_trl_splits_them(name):
    tokenizer = wrapped_tokenizer((stock() / f"{name}.jinja").read_text(encoding="utf-8"))
    (row,) = tokenized(pa.table({"prompt": [CHAT[:4]], "completion": [CHAT[4:]]}), tokenizer, ("prompt", "completion"))
    prompt = tokenizer.apply_chat_template(CHAT[:4], add_generation_prompt=True)["input_ids"]
    assert row["input_ids"] == tokenizer.apply_chat_template(CHAT, return_dict=True)["input_ids"]
    shared = next((at for at, (a, b) in enumerate(zip(prompt, row["input_ids"])) if a != b), len(prompt))
    assert row["loss_mask"] == [at >= shared for at in range(len(row["input_ids"]))]
    (text,) = learnt(tokenizer, row)
    assert "No." in text and "Yes" not in text


def test_two_columns_of_chats_have_a_mask_each():
    tokenizer = wrapped_tokenizer(TEMPLATE)
    reader = ArrowReader(pa.table({"chosen": [CHAT[1:3]], "rejected": [CHAT[3:]]}))
    first = reader.arrow_tokenize(tokenizer, "chosen", name="good")
    for mask_name in None, "bad_mask":
        (row,) = first.arrow_tokenize(tokenizer, "rejected", name="bad", mask_name=mask_name).peek().to_pylist()
        assert learnt(tokenizer, row, "good") == ["Yes, naïve 🙂</s>"]
        assert learnt(tokenizer, row, "bad", mask_name or "bad_loss_mask") == ["No.</s>"]


@pytest.mark.filterwarnings("ignore:.*nothing to learn")
@pytest.mark.parametrize("workers", [0, 2])
def test_rows_with_nothing_to_learn_are_counted(workers):
    chats = [[user("Is it? " * 30), assistant("No.")]] * 300 + [CHAT[3:], CHAT[3:4]] * 2
    pipe = ArrowReader(pa.table({"messages": chats})).arrow_tokenize(
        wrapped_tokenizer(TEMPLATE), "messages", max_length=40
    )
    assert sum(map(any, values(ArrowLoader(pipe, num_workers=workers), "loss_mask"))) == 2
    assert pipe.failures == 302


@pytest.mark.parametrize(
    ("chat", "options", "message"),
    [
        ([user("Hi"), {"role": "bot", "content": "Yo"}], {}, "first 3 rows, since .* the role 'assistant'"),
        (CHAT, {"max_length": 5}, "first 3 rows, since max_length=5 cuts off the assistant's turns"),
    ],
)
def test_data_with_nothing_to_learn_is_an_error(chat, options, message):
    reader = ArrowReader(pa.table({"messages": [chat] * 3}))
    for pipe in reader, reader.arrow_batch(2), reader.arrow_map(lambda table: table):
        with pytest.raises(ValueError, match=message):
            pipe.arrow_tokenize(wrapped_tokenizer(TEMPLATE), "messages", **options)


def test_what_is_refused():
    table = pa.table({"messages": [CHAT, CHAT], "text": ["a", "b"], "tools": ["[]", "[oops"]})
    with pytest.raises(TypeError, match="fast tokenizer of transformers"):
        tokenized(table, small_tokenizer())
    with pytest.raises(ValueError, match="needs a chat template"):
        tokenized(table, wrapped_tokenizer())
    with pytest.raises(TypeError, match="or messages in both"):
        tokenized(table, wrapped_tokenizer(TEMPLATE), ("text", "messages"))
    with pytest.raises(ValueError, match=r"'messages' at .*row 1\. 'tools' is not valid JSON"):
        tokenized(table, wrapped_tokenizer(TEMPLATE))
    rewriting = BY_INDEX.replace("{{ m.content }}", "{{ m.content }}{% if loop.last %}!{% endif %}")
    with pytest.raises(ValueError, match=r"row 0\. The chat template doesn't show where .*endgeneration"):
        tokenized(table[:1], wrapped_tokenizer(rewriting))

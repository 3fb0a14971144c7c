"""Pairs, chats stored as text, ShareGPT's extras, nulls, and masks of other names."""

import json

import pyarrow as pa
import pytest
from stage_helpers import values
from tokenizer_helpers import TEMPLATE, small_tokenizer, wrapped_tokenizer
from tokenizers import processors

from arrowpipes import ArrowReader

SPECIAL = [("<s>", 1), ("</s>", 2)]
FIRSTS, SECONDS = (
    ["a cat", "the one " * 9, "x", "if so " * 8, "a b c d e f"],
    ["a dog", "y", "it is " * 9, "or " * 20, None],
)
PAIRS = ArrowReader(pa.table({"one": FIRSTS, "two": SECONDS}))
CHAT = [{"role": "user", "content": "Well?"}, {"role": "assistant", "content": "Yes"}]


def pairing(template, **options):
    from transformers import PreTrainedTokenizerFast

    tokenizer = small_tokenizer()
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A </s>", template, SPECIAL)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, **options)


def learnt(pipe):
    labels = values(pipe.arrow_batch(8).arrow_labels(), "labels")
    return [wrapped_tokenizer().decode([each for each in row if each >= 0]) for row in labels]


def chats(**columns):
    return ArrowReader(pa.table(columns)).arrow_tokenize(wrapped_tokenizer(TEMPLATE), next(iter(columns)))


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize(
    "options", [{}, {"max_length": 12}, {"max_length": 13}, {"add_special_tokens": False}], ids=str
)
@pytest.mark.parametrize("template", ["<s> $A </s> $B:1 </s>:1", "<s> $A </s> </s> $B </s>"])
def test_a_pair_is_encoded_as_the_tokenizer_does(template, options, side):
    names = ["input_ids", "token_type_ids"] if ":1" in template else ["input_ids"]
    tokenizer = pairing(template, model_input_names=names, truncation_side=side)
    found = PAIRS.arrow_tokenize(tokenizer, ("one", "two"), **options).peek().to_pydict()
    seconds = [text or "" for text in SECONDS]
    assert found == dict(tokenizer(FIRSTS, seconds, truncation="max_length" in options, **options))


@pytest.mark.filterwarnings("ignore:.*nothing to learn")
def test_a_prompt_and_a_completion_are_no_pair():
    like_bert, like_llama = pairing("<s> $A </s> $B </s>"), pairing("<s> $A </s> <s> $B </s>")
    for pipe in (
        PAIRS.arrow_tokenize(like_llama, ("one", "two")),
        PAIRS.arrow_tokenize(like_bert, ("one", "two"), mask_name="loss_mask"),
        PAIRS.arrow_rename(two="completion").arrow_tokenize(like_bert, ("one", "completion")),
    ):
        assert pipe.schema.names == ["input_ids", "loss_mask"]


def test_a_null_beside_a_value_is_empty():
    table = pa.table({"prompt": [None, "Well?", None], "completion": ["Yes", None, None]})
    pipe = ArrowReader(table).arrow_tokenize(wrapped_tokenizer(), ("prompt", "completion"))
    with pytest.warns(UserWarning, match="row 1, since 'completion' is empty"):
        assert learnt(pipe) == ["Yes</s>", "", ""]
    assert pipe.peek()["input_ids"].is_null().to_pylist() == [False, False, True]
    table = pa.table({"prompt": [CHAT[:1], None], "completion": [CHAT[1:], CHAT[1:]]})
    pipe = ArrowReader(table).arrow_tokenize(wrapped_tokenizer(TEMPLATE), ("prompt", "completion"))
    assert all(text.endswith("Yes</s>") for text in learnt(pipe))


def test_messages_as_json_text():
    assert chats(messages=[None, json.dumps(CHAT)]).peek() == chats(messages=[None, CHAT]).peek()
    assert (
        chats(messages=["Call me", "[1]"]).schema.names == chats(text=[json.dumps(CHAT)]).schema.names == ["input_ids"]
    )
    with pytest.raises(ValueError, match=r"row 1\. 'messages' is not valid JSON"):
        list(chats(messages=[json.dumps(CHAT), "[{"]))


def test_the_system_column_of_sharegpt():
    shared = [{"from": "human", "value": "Well?"}, {"from": "gpt", "value": "Yes"}]
    conversations = [shared, shared, [{"from": "system", "value": "Own"}, *shared]]
    found = chats(conversations=conversations, system=["Be brief", "", "Be brief"])
    expected = [[{"role": "system", "content": "Be brief"}, *CHAT], CHAT, [{"role": "system", "content": "Own"}, *CHAT]]
    assert values(found, "input_ids") == values(chats(messages=expected), "input_ids")


def test_a_message_without_weight_is_not_learnt():
    chat = [CHAT[0], {"role": "assistant", "content": "No", "weight": 0}, *CHAT]
    assert learnt(chats(messages=[chat])) == ["Yes</s>"]


@pytest.mark.parametrize(
    "then",
    [
        lambda pipe: pipe,
        lambda pipe: pipe.arrow_select("input_ids", "mask").arrow_shuffle(),
        lambda pipe: pipe.arrow_pack("input_ids", 40),
        lambda pipe: pipe.arrow_pack(["input_ids", "mask"], 40),
        lambda pipe: pipe.arrow_pad("input_ids", length=40),
        lambda pipe: pipe.arrow_pad(["input_ids", "mask"], length=40),
    ],
)
def test_a_mask_of_another_name_counts(then):
    reader = ArrowReader(pa.table({"messages": [CHAT]}))
    assert learnt(then(reader.arrow_tokenize(wrapped_tokenizer(TEMPLATE), "messages", mask_name="mask"))) == ["Yes</s>"]

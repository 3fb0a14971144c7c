"""The fast engine gives exactly the ids of the tokenizer that it stands in for."""

import functools
import random
import sys

import pyarrow as pa
import pytest
from stage_helpers import values
from tokenizer_helpers import PARAGRAPHS, small_tokenizer
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from arrowpipes import ArrowLoader, ArrowReader
from arrowpipes._columns.sequences.engine import PATTERNS

PIECES = [
    *("a", "b", "Z", "the", "HTTP", "'s", "'S", "'ll", "'LL", "'re", "'Ve", "'d", "'", "1", "23", "4567", "!", "..."),
    *("/", "_", "<|", "<a>", "<a>b", "<a2>", "<think>", "<mask>"),
    *(" ", "  ", "   ", "\n\n", "\r\n", "'\u017f", "e\u0301", "\U0001f469\u200d\U0001f4bb"),
    *"\n\r\t\x0b\x0c\x1c\x85\xa0\u2028\u3000\u200b\u180e\ufeff\0\x7f\u2019\u017f\u212a\xe9\u0301\u01c5\u02b0",
    *"\u65e5\ud55c\u1112\u1161\u044f\u0416\u0627\u0663\xb2\u2163\u0915\u093f\ufffd\U0001f642\U00011f50\U0001e4ec",
]
_draw = random.Random(0)
HARD = ["".join(_draw.choices(PIECES, k=_draw.randint(1, 9))) for _ in range(2500)]
HARD += ["", " " * 9000 + "a", "1" * 9000, "".join(_draw.choices([each for each in PIECES if each.isascii()], k=9000))]
# Every eleventh character of the scripts in use, beside each class of neighbour.
HARD += ["a{0}A{0}1{0}! {0}\n".format(chr(code)) for code in [*range(0, 0x3400, 11), *range(0x10000, 0x20000, 131)]]


def byte_level(use_regex=True):
    return pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=use_regex)


def split_by(pattern):
    return pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(pattern), "isolated"), byte_level(use_regex=False)])


RULES = {
    "GPT-2": byte_level(),
    "SmolLM": pre_tokenizers.Sequence([pre_tokenizers.Digits(individual_digits=True), byte_level()]),
    **{name: split_by(pattern) for name, pattern in PATTERNS.items()},
}


@functools.cache
def _trained(whole_alphabet):
    """Its merges cross every kind of border, so a word that is split elsewhere gets other ids."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = byte_level(use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet() if whole_alphabet else list("0123456789")
    trainer = trainers.BpeTrainer(vocab_size=2000, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(HARD[:2500], trainer)
    return tokenizer.to_str()


def made(rule="GPT-2", whole_alphabet=True):
    tokenizer = Tokenizer.from_str(_trained(whole_alphabet))
    tokenizer.pre_tokenizer = RULES[rule]
    tokenizer.add_special_tokens(["<a>", "<a>b", "<a2>"])
    return tokenizer


def check(tokenizer, engine="fastokens", texts=HARD):
    pipe = ArrowReader(pa.table({"text": texts})).arrow_tokenize(tokenizer)
    assert str(pipe).endswith(f"engine={engine!r})")
    found = values(pipe, "input_ids")
    assert [text for text, ids in zip(texts, found, strict=True) if ids != tokenizer.encode(text).ids] == []


@pytest.mark.parametrize("rule", RULES)
def test_each_rule_for_words(rule):
    check(made(rule))


def test_a_tokenizer_that_composes_characters_and_takes_whole_words():
    tokenizer = made("Qwen 2")
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.model.ignore_merges = True
    check(tokenizer)


@pytest.mark.parametrize("unknown", [None, "a"])
def test_a_vocabulary_that_lacks_some_bytes(unknown):
    tokenizer = made("SmolLM", whole_alphabet=False)
    tokenizer.model.unk_token = unknown
    check(tokenizer, texts=HARD[2000:])


@pytest.mark.parametrize("flag", ["lstrip", "rstrip", "single_word", "normalized"])
def test_added_tokens_with_rules_of_their_own(flag):
    tokenizer = made()
    tokenizer.add_tokens([AddedToken(each, **{"normalized": False, flag: True}) for each in ("<mask>", "b <a", "the")])
    check(tokenizer, texts=HARD[:1500])


def test_special_tokens_that_are_to_be_split():
    tokenizer = made()
    tokenizer.add_tokens([AddedToken("<think>", normalized=False)])
    tokenizer.encode_special_tokens = True
    check(tokenizer, texts=HARD[:1500])


@pytest.mark.parametrize(
    ("part", "value"),
    [
        ("normalizer", normalizers.Lowercase()),
        ("pre_tokenizer", pre_tokenizers.ByteLevel(add_prefix_space=True)),
        ("pre_tokenizer", split_by(r"\w+|\W")),
        ("pre_tokenizer", pre_tokenizers.Metaspace()),
        ("model", models.WordLevel({"?": 0, "a": 1}, "?")),
    ],
)
def test_other_kinds_are_left_to_the_tokenizer(part, value):
    tokenizer = made()
    setattr(tokenizer, part, value)
    check(Tokenizer.from_str(tokenizer.to_str()), "tokenizers", HARD[:200])


def test_an_engine_that_gives_other_ids_is_not_used(monkeypatch):
    import fastokens

    other = fastokens.Tokenizer.from_json_str(small_tokenizer().to_str())
    monkeypatch.setattr(fastokens, "Tokenizer", type("Wrong", (), {"from_json_str": lambda source: other}))
    check(made(), "tokenizers", HARD[:200])


def test_a_state_goes_on_without_the_engine(monkeypatch):
    def loader():
        pipe = ArrowReader(pa.table({"text": PARAGRAPHS[:200]})).arrow_tokenize(small_tokenizer())
        return ArrowLoader(pipe.arrow_pack("input_ids", 256).arrow_batch(8))

    first = loader()
    batches, states = zip(*((batch, first.state_dict()) for batch in first))
    monkeypatch.setitem(sys.modules, "fastokens", None)
    resumed = loader()
    resumed.load_state_dict(states[2])
    assert values(resumed, "input_ids") == values(batches[3:], "input_ids")

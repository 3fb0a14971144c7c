"""Raw rows, tokens and packed rows in the trainers of TRL."""

import pickle

import pytest

pytest.importorskip("transformers", "5.27")

import ranks_trl
import trl
from launching import checks_in, torchrun
from ranks_hf import same_weights
from ranks_trl import PAIRS, QUESTIONS, TEMPLATE, assistant, build, each, pipe_of, plain, user
from tokenizer_helpers import wrapped_tokenizer
from tokenizers import processors

from arrowpipes import ArrowLoader
from arrowpipes.hf import TrainerMixin

CHECKS = checks_in("ranks_trl.py")
X = -100
TEXTS = each(lambda prompt, answer: {"prompt": prompt, "completion": answer})
CHATS = each(lambda prompt, answer: {"messages": user(prompt[:20]) + assistant(answer)})


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory):
    return torchrun("ranks_trl.py", tmp_path_factory)


@pytest.mark.parametrize("check", CHECKS)
def test_on_one_rank(check):
    getattr(ranks_trl, check)()


@pytest.mark.parametrize("check", CHECKS)
def test_on_two_ranks(two_ranks, check):
    two_ranks(check)


def batches(kind, pipe, **options):
    return list(map(plain, build(kind, pipe, **options).get_train_dataloader()))


def learnt(found):
    """The labels that count, as runs."""
    text = "".join(
        chr(label + 1) if label >= 0 else "\0" for batch in found for row in batch["labels"] for label in [X, *row[1:]]
    )
    return sorted(filter(None, text.split("\0")))


def tokenized():
    return pipe_of(CHATS).arrow_tokenize(wrapped_tokenizer(TEMPLATE), "messages")


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (lambda: pipe_of(CHATS), {"packing": True, "max_length": 128}),
        (lambda: pipe_of(CHATS).arrow_filter(lambda table: [True] * len(table)), {"packing": True, "max_steps": 1}),
        (tokenized, {}),
        (tokenized, {"packing": True}),
        (lambda: tokenized().arrow_pad("input_ids", length=90, side="left"), {}),
        (lambda: tokenized().arrow_pack("input_ids", 128), {}),
        (lambda: tokenized().arrow_pack("input_ids", 128).arrow_labels(), {}),
    ],
)
def test_every_form_of_the_same_chats_trains_on_the_same_tokens(make, options):
    expected = learnt(batches("SFT", pipe_of(CHATS), assistant_only_loss=True))
    found = batches("SFT", make(), assistant_only_loss=True, **options)
    assert learnt(found) == expected and len(expected) == len(CHATS)
    starts = [
        row[at]
        for batch in found
        for row, places in zip(batch["input_ids"], batch.get("position_ids", []))
        for at, place in enumerate(places)
        if not place
    ]
    assert sum(map(bool, starts)) in (0, len(CHATS)) and ("attention_mask" in found[0]) == (not starts)


@pytest.mark.parametrize("mode", ["keep_start", "keep_end"])
def test_max_length_cuts_the_rows_of_arrow_labels_as_those_of_a_dataset(mode):
    options = {"max_length": 30, "truncation_mode": mode, "assistant_only_loss": True, "pad_to_multiple_of": None}
    expected, found = (batches("SFT", pipe, **options) for pipe in (pipe_of(CHATS), tokenized().arrow_labels()))
    assert [{key: batch[key] for key in expected[0]} for batch in found] == expected


@pytest.mark.parametrize(
    "make",
    [
        lambda: tokenized().arrow_pack("input_ids", 128),
        lambda: tokenized().arrow_pack("input_ids", 128).arrow_labels(),
        lambda: pipe_of([{"input_ids": list(range(128)), "seq_lengths": [64, 64]}]),
        lambda: pipe_of([{"input_ids": list(range(128)), "seq_lengths": [64, 64]}]).arrow_labels(),
        lambda: ArrowLoader(pipe_of([{"input_ids": list(range(128))}]).arrow_batch(1).arrow_labels().arrow_to_tensor()),
    ],
)
def test_rows_that_must_not_or_cannot_be_cut(make):
    with pytest.raises(ValueError, match=r"128 tokens.*max_length=100"):
        build("SFT", make(), max_length=100, max_steps=1).train()


@pytest.mark.parametrize(
    "make", [lambda: pipe_of(CHATS), lambda: pipe_of(CHATS).arrow_repeat(), lambda: tokenized().arrow_labels()]
)
def test_nothing_to_learn_within_max_length(make):
    with pytest.raises(ValueError, match=r"to learn.*max_length=5"):
        build("SFT", make(), max_length=5, max_steps=1, assistant_only_loss=True).train()


def test_rows_that_are_left_out_are_told_of():
    with pytest.warns(UserWarning, match=r"leaves out the table, row 3.*max_length=32.*2 of 18"):
        build("SFT", pipe_of(TEXTS), max_length=32).get_train_dataloader()


@pytest.mark.filterwarnings("ignore:The trainer leaves out")
def test_an_endless_pipe_leaves_rows_out_as_it_goes_and_resumes():
    def run(checkpoint):
        trainer = build("SFT", pipe_of(TEXTS).arrow_shuffle().arrow_repeat(), max_length=32, max_steps=12, save_steps=9)
        trainer.train(checkpoint)
        return trainer

    whole = run(None)
    assert same_weights(whole, run("run/checkpoint-9"))
    found = [plain(batch) for _, batch in zip(range(8), whole.get_train_dataloader())]
    assert learnt(found) == learnt(batches("SFT", pipe_of(TEXTS), max_length=32))


def test_the_preparation_can_be_sent_to_a_spawned_worker():
    loader = build("DPO", pipe_of(PAIRS)).get_train_dataloader()
    assert list(map(plain, pickle.loads(pickle.dumps(loader.dataset)))) == list(map(plain, loader))


def test_tokenized_pairs():
    (batch,) = batches(
        "DPO", pipe_of([{"prompt_ids": [5], "chosen_ids": [6], "rejected_ids": [7]}]), pad_to_multiple_of=None
    )
    assert batch["input_ids"] == [[5, 6], [5, 7]]


def test_what_is_refused():
    class KTO(TrainerMixin, trl.KTOTrainer):
        pass

    with pytest.raises(TypeError, match="KTOTrainer samples its rows in a way of its own"):
        KTO("unused", train_dataset=pipe_of(PAIRS))
    with pytest.raises(TypeError, match="GRPOTrainer makes its own batches"):
        batches("GRPO", pipe_of(QUESTIONS).arrow_batch(2), num_generations=2)
    with pytest.warns(UserWarning), pytest.raises(ValueError, match=r"trainer's max_length changes.*needs max_steps"):
        build("DPO", pipe_of(PAIRS).arrow_mux(pipe_of(PAIRS), probabilities=[1, 2]), max_length=64).train()
    with pytest.raises(ValueError, match="precompute_ref_log_probs"):
        build("DPO", pipe_of(PAIRS), precompute_ref_log_probs=True)
    with pytest.raises(ValueError, match="attend to each other"):
        batches("SFT", tokenized().arrow_pack("input_ids", 128), given={"data_collator": list})
    with pytest.raises(ValueError, match=r"can't prepare the table, row 1: KeyError\('text'\)|row 1: AttributeError"):
        batches("SFT", pipe_of([{"text": "a"}, {"text": None}]))


@pytest.mark.parametrize("then", [lambda pipe: pipe, lambda pipe: pipe.arrow_shuffle().arrow_batch(2).arrow_labels()])
@pytest.mark.parametrize("column", ["text", ("prompt", "completion")])
def test_tokenized_texts_end_as_raw_ones_do(column, then):
    rows = TEXTS[:3] if column != "text" else [{"text": "It is"}, {"text": "So</s>"}]
    given = {"processing_class": open_ended()}
    expected = learnt(batches("SFT", pipe_of(rows), given=given))
    assert learnt(batches("SFT", then(pipe_of(rows).arrow_tokenize(open_ended(), column)), given=given)) == expected


def test_texts_end_alike_where_bad_ones_are_skipped():
    rows = [{"text": "It is"}, {"text": "So</s>"}]
    given = {"processing_class": open_ended()}
    pipe = pipe_of(rows).arrow_tokenize(open_ended(), on_error="skip")
    assert learnt(batches("SFT", pipe, given=given, max_steps=1)) == learnt(batches("SFT", pipe_of(rows), given=given))


@pytest.mark.parametrize("counted", [False, True])
def test_packed_texts_without_an_end_are_refused(counted):
    pipe = pipe_of(TEXTS[:3]).arrow_tokenize(open_ended(), ("prompt", "completion"))
    packed = pipe.arrow_pack("input_ids", 64, counted=counted)
    with pytest.raises(ValueError, match=r"Pass eos=2 to arrow_tokenize.*skip_prepare_dataset"):
        batches("SFT", packed, max_steps=1)
    assert batches("SFT", packed, max_steps=1, dataset_kwargs={"skip_prepare_dataset": True})


def open_ended():
    tokenizer = wrapped_tokenizer()
    tokenizer.backend_tokenizer.post_processor = processors.Sequence([])
    return tokenizer

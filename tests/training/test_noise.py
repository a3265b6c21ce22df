"""What the model is given when training adds noise to the pairs."""

from collections import Counter

from models import small_model
from torch.testing import assert_close
from trainers import DATASET, PLAIN_SGD, TOKENIZER, VOCABULARY, our_trainer, weights

from crossdec.data.augmentation import DEFAULT_SHARES, Augmenter

SOURCES, TARGETS = ([tuple(ids) for ids in DATASET[name]] for name in ("input_ids", "labels"))


def noisy_trainer(folder, shares, **options):
    model = small_model(max_position_embeddings=128, **VOCABULARY)
    return our_trainer(folder, model, given={"augmenter": Augmenter(TOKENIZER, shares, 128)}, **options)


def trained_pairs(folder, shares, **options):
    """The source and target ids of every row that the model gets, without padding."""
    trainer, seen = noisy_trainer(folder, shares, **options), []

    def note(module, arguments, inputs):
        for source, mask, target in zip(
            inputs["input_ids"], inputs["attention_mask"], inputs["labels"], strict=True
        ):
            seen.append((tuple(source[mask == 1].tolist()), tuple(target[target != -100].tolist())))

    trainer.model.register_forward_pre_hook(note, with_kwargs=True)
    trainer.train()
    return zip(*seen, strict=True)


def test_noise_stays_in_what_the_model_reads_when_a_pair_is_reversed(tmp_path):
    sources, targets = trained_pairs(tmp_path, {"typography": 1}, max_steps=4, reverse_first=1)
    assert set(sources) - {*SOURCES, *TARGETS}
    assert set(targets) & set(SOURCES)
    assert set(targets) <= {*SOURCES, *TARGETS}


def test_an_epoch_holds_every_pair_however_much_noise_lengthens_it(tmp_path):
    _, targets = trained_pairs(tmp_path, {"capitals": 1}, num_train_epochs=1, batch_parts=1)
    found, expected = (Counter(TOKENIZER.decode(ids).upper() for ids in side) for side in (targets, TARGETS))
    assert found == expected
    assert sum(map(len, targets)) > 1.5 * sum(map(len, TARGETS))


def test_a_noisy_run_resumes_to_the_same_weights(tmp_path):
    shares = dict.fromkeys(DEFAULT_SHARES, 0.4)
    options = {"max_steps": 6, "reverse_first": 0.7, **PLAIN_SGD}
    expected = weights(noisy_trainer(tmp_path, shares, save_strategy="steps", save_steps=3, **options))
    resumed = noisy_trainer(tmp_path, shares, **options)
    resumed.train(tmp_path / "checkpoint-3")
    assert_close(resumed.model.state_dict(), expected, atol=0, rtol=0)

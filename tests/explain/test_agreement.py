"""`explain` gives the translation that `translate` gives, and its search is the one that wrote it."""

import pytest
from explained_models import loaded

from crossdec import Translator, trace
from crossdec.cli import main

pytestmark = pytest.mark.heavy

GREETING = "Hello %s, you have 1,250 new messages 🎉"
RETRIED = "Level: %s,  Lives: %s"
# The starter words these differently in the two engines.
UNSTABLE = "The mayor vowed to curb sprawl."


def written(traced):
    return "".join(traced.search.finished[traced.search.chosen].tokens)


def test_the_commands_agree_on_a_placeholder_a_number_and_an_emoji(tmp_path, capsys):
    assert (
        main(["translate", GREETING])
        == main(["explain", GREETING, "--output", str(tmp_path / "a.html")])
        == 0
    )
    translated, explained = capsys.readouterr().out.splitlines()
    assert explained == translated
    assert "%s" in explained and explained.endswith("250 nouveaux messages 🎉")


def test_the_model_reads_the_source_and_the_target_without_what_is_protected():
    traced = trace(GREETING, target="Bonjour %s, vous avez 1250 messages 🎉", threads=1)
    assert "".join(traced.encoder.tokens) == " Hello<placeholder_0>, you have 1,250 new messages.<eos>"
    assert "".join(traced.decoder.tokens) == "<sos> Bonjour<placeholder_0>, vous avez 1250 messages."


@pytest.mark.parametrize("engine", ["auto", "torch"])
def test_they_agree_on_capitals_several_sentences_and_retries_in_each_engine(engine):
    text = f"THE DOOR IS OPEN! {UNSTABLE} {RETRIED}"
    (expected,) = Translator(engine=engine, threads=1).translate([text])
    shouted, plain, retried = (trace(text, sentence=at, engine=engine, threads=1) for at in (1, 2, 3))
    assert shouted.translation == plain.translation == retried.translation == expected
    assert "".join(shouted.encoder.tokens) == " The door is open!<eos>"
    assert expected.startswith(written(shouted).upper().removesuffix("<EOS>").strip())
    assert written(plain).removesuffix("<eos>") in expected
    assert retried.reading["first"] and not plain.reading["first"]
    assert retried.search.chosen is not None


def test_the_search_of_any_retry_is_repeated_with_its_own_rules():
    """A random model fails most checks, so its attempts have banned tokens and come from runners-up."""
    text, seen = "the cat %s is good", set()
    for seed, threshold in ((0, 1.5), (5, 1.5), (4, 0.05)):
        given = loaded(task="translation", seed=seed, max_position_embeddings=128)
        given["model"].generation_config.no_repeat_ngram_size = seed % 2
        traced = trace(text, threads=1, beam_threshold=threshold, **given)
        assert [traced.translation] == Translator(threads=1, beam_threshold=threshold, **given).translate(
            [text]
        )
        search = traced.search
        assert search.chosen is not None
        cases = {"banned": traced.reading["banned"], "runner-up": search.chosen, "wider": search.beams > 4}
        assert search.widened == cases["wider"]
        seen |= {name for name in cases if cases[name]}
    assert seen == {"banned", "runner-up", "wider"}


def test_the_engines_do_differ_on_that_sentence():
    assert Translator(threads=1).translate([UNSTABLE]) != Translator(engine="torch", threads=1).translate(
        [UNSTABLE]
    )


def test_a_sentence_that_begins_with_another_is_not_taken_for_protected_text():
    assert trace("Open\nOpen the file 🎉", threads=1).reading["outside"] == ["🎉"]


def test_a_target_of_several_sentences_gives_the_one_that_is_followed():
    traced = trace("I am tired. It is late.", target="Je suis las. Il se fait tard.", sentence=2, threads=1)
    assert "".join(traced.decoder.tokens) == "<sos> Il se fait tard."

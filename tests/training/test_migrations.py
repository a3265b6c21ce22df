"""What earlier releases stored about a run, read as today's format."""

from pathlib import Path

import pytest

from crossdec.errors import InputError
from crossdec.training.migrations import SETTINGS_VERSION, migrate_checkpoint, migrate_plan, migrate_recipe


@pytest.mark.parametrize(("version", "meant"), [({}, "starter-tatoeba"), ({"format_version": 2}, "starter")])
def test_the_starter_is_the_one_that_had_that_name(version, meant):
    settings = {**version, "recipe": {"--from": "starter"}}
    recipe = migrate_recipe(settings, {"--from": None, "--later": 3}, Path("run"))
    assert recipe == {"--from": meant, "--later": 3}


@pytest.mark.parametrize(
    ("marks", "counts_rows"),
    [({"format_version": 1}, False), ({"round_rows": True}, False), ({}, True)],
)
def test_only_a_checkpoint_of_an_earlier_release_may_resume_on_other_rows(marks, counts_rows):
    state = migrate_checkpoint({"format_version": 2, "settings": {"seed": 0, "train_rows": 9}, **marks})
    assert state["settings"] == ({"seed": 0, "train_rows": 9} if counts_rows else {"seed": 0})
    assert "round_rows" not in state


def test_a_run_of_a_newer_version_is_refused():
    with pytest.raises(InputError, match="run holds a run of a newer version"):
        migrate_recipe({"format_version": SETTINGS_VERSION + 1, "recipe": {}}, {}, Path("run"))


@pytest.mark.parametrize(("given", "weights"), [(None, [1, 1, 1, 1]), ([1, 3], [1, 3, 1, 3])])
def test_the_first_format_drew_from_all_pairs_by_the_given_weights(given, weights):
    settings = {"corpora": ["a", "b"], "recipe": {"--weights": given}, "plan": {}}
    (stage,) = migrate_plan(settings, lambda each: each + each)["stages"]  # in two directions
    assert (stage["share"], stage["weights"], stage["chosen"]) == (1, weights, [1, 1, 1, 1])

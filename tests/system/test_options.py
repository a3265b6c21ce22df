"""An option's one declaration gives its flag, its keyword and its check."""

import argparse
from dataclasses import dataclass

import pytest

from crossdec.errors import InputError, InputTypeError
from crossdec.system.options import (
    REQUIRED,
    Choice,
    HardwareOptions,
    Number,
    OrOff,
    Several,
    Whole,
    option,
    switch,
    text,
)


@dataclass(frozen=True, kw_only=True)
class Example(HardwareOptions):
    files: list[str] = option(REQUIRED, Several(text), "what to read", flag="files", metavar="FILE")
    beams: int = option(4, Whole(1, 256), "beam width", group="example")
    share: float | None = option(None, Number(0, below=1), "a share", needs={"base": "it mixes two models"})
    threshold: float | None = option(1.5, OrOff(Number(0)), "a threshold")
    engine: str = option("torch", Choice("torch", "auto"), "an engine")
    base: str | None = option(None, text, "a model", flag="--from", metavar="MODEL", once=True)
    valid: list[str] | None = option(None, Several(text), "more files")
    clean: bool = option(True, switch, "keep all pairs")
    fresh: bool = option(False, switch, "start anew", excludes={"base": "a new model has no base"})
    shortlist: bool | None = option(None, switch, "learn a shortlist")


@pytest.fixture
def parser():
    parser = argparse.ArgumentParser()
    Example.add_flags(parser)
    return parser


@pytest.mark.parametrize(
    ("flags", "keywords"),
    [
        ("", {}),
        ("", {"beams": None, "clean": None}),
        ("--beams 2 --engine auto --threads 3", {"beams": 2, "engine": "auto", "threads": 3}),
        ("--from m --share 0 --threshold off", {"base": "m", "share": 0.0, "threshold": None}),
        ("--valid x --valid y --no-clean", {"valid": ("x", "y"), "clean": False}),
        ("--valid x --fresh --no-shortlist", {"valid": "x", "fresh": True, "shortlist": False}),
    ],
)
def test_flags_equal_keywords(parser, flags, keywords):
    options = Example.from_flags(parser.parse_args(["a", "b", *flags.split()]))
    assert options == Example(files=["a", "b"], **keywords) == Example(**options.keywords())
    assert (options != Example(files=["a", "b"])) == bool(flags)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("beams", "0", "must be at least 1 and at most 256, not 0"),
        ("beams", "2.5", "must be a whole number, not '2.5'"),
        ("share", "1", "must be at least 0 and below 1, not 1"),
        ("threshold", "nan", "must be at least 0, not nan"),
        ("engine", "jax", "must be one of torch, auto, not jax"),
        ("valid", "", "is empty"),
    ],
)
def test_a_bad_value_gets_one_message_as_flag_and_keyword(parser, name, value, message, capsys):
    with pytest.raises(InputError, match=f"`{name}` {message}"):
        Example(files="a", **{name: value})
    with pytest.raises(SystemExit, match="2"):
        parser.parse_args(["a", f"--{name}", value])
    assert f"--{name} {message}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"share": 0}, InputError, "`share` needs `base`: it mixes two models"),
        ({"fresh": True, "base": "m"}, InputError, "`fresh` and `base` do not go together"),
        ({"beams": True}, InputTypeError, "whole number"),
        ({"clean": "no"}, InputTypeError, "True or False"),
        ({"files": None}, InputTypeError, "`files` must be a name"),
        ({"beam": 2}, InputTypeError, "did you mean `beams`"),
    ],
)
def test_keywords_that_make_no_sense_are_refused(keywords, error, message):
    with pytest.raises(error, match=message):
        Example.from_keywords({"files": "a"} | keywords)


def test_a_flag_for_one_value_is_not_dropped_for_a_second(parser, capsys):
    with pytest.raises(SystemExit):
        parser.parse_args(["a", "--from", "x", "--from", "y"])
    assert "--from takes one model, but was given twice" in capsys.readouterr().err


def test_the_help_has_each_default_under_its_heading(parser):
    before, after = " ".join(parser.format_help().split()).split("example:")
    assert "--threads N CPU cores" in before
    assert "--beams N beam width (default: 4)" in after

"""Which codes and names mean the same language, and which plural forms a language has."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING

from langcodes import Language
from langcodes.data_dicts import MACROLANGUAGES

from crossdec.errors import InputError

if TYPE_CHECKING:
    from babel import Locale

MAX_LABEL = 80  # characters; anything longer is a sentence
OPUS_CODES = {"pob": "pt-BR", "zhs": "zh-Hans", "zht": "zh-Hant"}  # OPUS-MT's own, which ISO 639 lacks
NORWEGIAN = {"no", "nb"}  # Norwegian text is Bokmål unless it says otherwise
# What follows the @ of a POSIX locale, and the subtag that says the same.
MODIFIERS = {
    "latin": "Latn",
    "cyrillic": "Cyrl",
    "devanagari": "Deva",
    "arabic": "Arab",
    "shaw": "Shaw",
    "valencia": "valencia",
    "ijekavian": "ijekavsk",
    "ijekavianlatin": "Latn-ijekavsk",
    "tarask": "tarask",
    "latn": "Latn",
}
CATEGORIES = ("zero", "one", "two", "few", "many", "other")  # of plural forms, as CLDR names them
NAMED_COUNTS = {"zero": 0, "one": 1, "two": 2}
COUNTS = range(200)  # enough to reach every form but those for fractions and millions


def find_language(wanted: str, offered: Iterable[str]) -> str | None:
    """Return the one of `offered` that means `wanted`, or None. Raises ValueError if several do equally."""
    distances = {label: d for label in offered if (d := _distance(wanted, label)) is not None}
    least = min(distances.values(), default=None)
    closest = [label for label, distance in distances.items() if distance == least]
    if len(closest) > 1:
        raise InputError(
            f"{wanted!r} could mean {' or '.join(map(repr, closest))}; "
            "name one with `source_lang` or `target_lang`."
        )
    return closest[0] if closest else None


def base_language(code: str) -> str | None:
    """Return the bare code, such as `fr` for `fra_Latn` or `French`. None if it names no language."""
    language = parse_language(code)
    return language.language if language else None


def is_variety(code: str, language: str) -> bool:
    """Return whether `code` is `language` or one of its kinds, as `pt-BR` is of `pt` and `nno` of `no`."""
    base = base_language(code)
    return base is not None and base_language(language) in (base, MACROLANGUAGES.get(base, base))


def language_tag(named: str | None, own: str | None = None) -> str | None:
    """Return the BCP 47 tag of a code or a name, such as `fr-CA` or `sr-Latn`.

    If it names no region, script or variant, those of the model's `own` code apply.
    A label that names no language is returned as it is.
    """
    language, own_language = parse_language(named or own or ""), parse_language(own or "")
    if language is None:
        return named or own
    if own_language and language == Language.make(language.language):
        language = own_language.update(language)
    return language.simplify_script().to_tag()


def posix_locale(tag: str) -> str:
    """Return a tag as gettext spells it: `fr_CA`, `sr_RS@latin`, `ca@valencia`."""
    language = Language.get(tag)
    subtags = "-".join(filter(None, [language.script, *(language.variants or ())]))
    modifier = next((name for name, own in MODIFIERS.items() if own == subtags), None)
    if modifier is None:
        return tag.replace("-", "_")
    return "_".join(filter(None, [language.language, language.territory])) + f"@{modifier}"


def implies(code: str, tag: str) -> bool:
    """Return whether `code` says all that `tag` does: `zh_CN` implies `zh-Hans`, but `fr` not `fr-CA`."""
    language, wanted = parse_language(code), parse_language(tag)
    return bool(language and wanted and (likely := language.maximize()) == likely.update(wanted))


def are_different(code: str | None, other: str | None) -> bool:
    """Return whether two codes surely name different languages, or different scripts of one."""
    ours, theirs = parse_language(code or ""), parse_language(other or "")
    if ours is None or theirs is None:
        return False
    return ours.language != theirs.language or len({_script(ours), _script(theirs)} - {None}) > 1


def language_name(code: str) -> str:
    """Return the English name, or the code itself if it names no language."""
    language = parse_language(code)
    return language.display_name("en") if language else code


@lru_cache(maxsize=256)
def locale_of(language: str) -> "Locale | None":
    """Return Unicode's data for a language and its region, if there is any."""
    from babel import Locale, UnknownLocaleError  # it takes a while to import, and few sentences need it

    if parsed := parse_language(language):
        for code in (f"{parsed.language}_{parsed.territory or ''}".rstrip("_"), parsed.language):
            with suppress(UnknownLocaleError, ValueError):
                return Locale.parse(code)
    return None


def plural_categories(language: str) -> list[str]:
    """Return a known language's CLDR categories, those for millions and fractions too."""
    locale = locale_of(language)
    used = {*locale.plural_form.tags, "other"} if locale else set()
    return [category for category in CATEGORIES if category in used]


def is_shared(category: str, language: str, *, has_zero: bool) -> bool:
    """Whether `zero`, `one` or `two` also serves for other counts. With `has_zero`, 0 has its own text."""
    locale = locale_of(language)
    counts = {n for n in COUNTS if locale and locale.plural_form(n) == category and (n or not has_zero)}
    return category in NAMED_COUNTS and bool(counts - {NAMED_COUNTS[category]})


@lru_cache(maxsize=1024)
def parse_language(label: str) -> Language | None:
    """Parse a code or a name into language, script, region and variants. Codes are tried first."""
    if len(label) > MAX_LABEL:
        return None
    language = _from_code(OPUS_CODES.get(label, label).strip()) or _from_name(label.strip())
    if language is None or language.language is None:
        return None
    region = None if language.territory == "XX" else language.territory  # mBART's "any region"
    code = language.prefer_macrolanguage().language
    return Language.make(code, script=language.script, territory=region, variants=language.variants)


def _from_code(label: str) -> Language | None:
    posix = re.search(r"(?i)(?:\.utf-?8)?(?:@(\w+))?$", label)  # as in sr_RS.UTF-8@latin
    assert posix is not None  # it matches the empty string
    with suppress(ValueError):
        language = Language.get(label[: posix.start()])
        if subtags := MODIFIERS.get((posix[1] or "").lower()):
            language = language.update(Language.get(f"und-{subtags}"))
        if language.is_valid():
            return language
    return None


def _from_name(label: str) -> Language | None:
    name, _, region = label.removesuffix(")").partition("(")
    language = _look_up(label)
    # The look-up ignores words that it does not know, but "French notes" is no language.
    if language is None or (not region and language == _look_up(re.sub(r"[\W_]*[^\W_]+\W*$", "", name))):
        return None
    if region and not (language.territory or language.script):
        with suppress(LookupError):
            code = region if region.isupper() else Language.find_name("territory", region).territory
            if code != str(language).upper():  # "French (FR)" only repeats the language
                return language.update_dict({"territory": code})
    return language


def _look_up(name: str) -> Language | None:
    with suppress(LookupError, ValueError):
        return Language.find(name) if name else None
    return None


@lru_cache(maxsize=1024)
def _distance(wanted: str, label: str) -> tuple[bool, ...] | None:
    """Return how `label` differs from `wanted`, the weightiest way first. None if it means something else."""
    if label.strip().casefold().replace("_", "-") == wanted.strip().casefold().replace("_", "-"):
        return False, label != wanted
    ours, theirs = parse_language(wanted), parse_language(label)
    if ours is None or theirs is None:
        return None
    if ours.language != theirs.language and {ours.language, theirs.language} != NORWEGIAN:
        return None
    if ours.territory and theirs.territory and ours.territory != theirs.territory:
        return None
    our_script, their_script = _script(ours), _script(theirs)
    if our_script and their_script and our_script != their_script:
        return None
    is_other_region = (ours.territory, ours.variants) != (theirs.territory, theirs.variants)
    return True, ours.language != theirs.language, is_other_region, our_script != their_script, ours != theirs


def _script(language: Language) -> str | None:
    """Return the script that is named, or that the region implies: `zh-TW` is written in Hant."""
    return language.maximize().script if language.territory else language.script

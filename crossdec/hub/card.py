"""The model card: README.md with the Hub's metadata. It ends in a checksum, which shows an edit."""

import hashlib
import json
import logging
import re
from dataclasses import dataclass, field
from importlib.metadata import requires
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import metadata_load

from crossdec.configuration import CrossDecConfig
from crossdec.direction import Direction, taught_pairs
from crossdec.storage.folder import CARD, HUB_NAME, Name, find_file, is_hub_name, local_folder, read_config
from crossdec.system.atomic import new_text_file
from crossdec.text.languages import base_language

logger = logging.getLogger(__name__)

HERE = 'name = "."  # this folder, or its name on the Hub'
SEAL = "<!-- Written by crossdec, which never replaces a card that was edited. Checksum: {} -->\n"
# The Hub refuses a card whose licence is not one of its identifiers. Any other is filed under "other".
HUB_LICENSE = re.compile(
    r"mit|apache-2\.0|bsd(-[23]-clause)?|isc|mpl-2\.0|unlicense|afl-3\.0|artistic-2\.0|eupl-1\.[12]|odc-by|odbl"
    r"|gpl(-[23]\.0)?|lgpl(-2\.1|-3\.0)?|agpl-3\.0|openrail|cc|cc0-1\.0|cc-by-(2\.0|2\.5|3\.0)|cc-by-nc-[23]\.0"
    r"|cc-by-(nc-)?sa-3\.0|cc-by(-nc)?(-sa|-nd)?-4\.0|unknown"
)


@dataclass(frozen=True)
class CardFacts:
    language_pairs: list[list[str]] = field(default_factory=list)
    task: str = "translation"
    parameters: int | None = None
    train_pairs: int | None = None
    valid_pairs: int | None = None
    scores: dict[str, dict[str, Any]] = field(default_factory=dict)  # by direction, greedy, on validation
    license: str | None = None
    base_model: str | None = None
    max_tokens: int | None = None


def write_card(
    folder: Name, facts: CardFacts, exported: CrossDecConfig | None = None, *, earlier: Path | None = None
) -> None:
    """Write README.md beside the folder's config.json, unless there is one that the user wrote or edited.

    If the folder holds an export to another family, `exported` is the config that it came from.
    If it is a scratch folder, `earlier` is the folder that its files will move into.
    """
    path, present = Path(folder, CARD), Path(earlier or folder, CARD)
    if present.exists() and not is_untouched(present.read_bytes()):
        logger.info("Kept your own %s; delete it to get a new card.", CARD)
        return
    saved = read_config(folder) if exported is None and local_folder(Path(folder)) else {}
    config = exported or CrossDecConfig.from_dict(saved)
    with new_text_file(path) as file:
        file.write(render(facts, config, stock=exported is not None))


def inherited(name: Name) -> tuple[str | None, str | None]:
    """The base model and the licence of a model made from `name`. The base model is never a local path."""
    card = find_file(name, CARD)
    try:
        metadata = (metadata_load(card) if card else None) or {}
    except (ValueError, yaml.YAMLError):
        logger.warning("The card of %s has unreadable metadata, so its licence is not carried over.", name)
        metadata = {}
    base, license = (first_text(metadata.get(key)) for key in ("base_model", "license"))
    if license == "other":
        license = first_text(metadata.get("license_name")) or license
    base = str(name) if is_hub_name(name) else base
    return base if base and is_hub_name(base) else None, license


def facts_of(model: Any, origin: Name) -> CardFacts:
    """What can be said of a crossdec model that was read from `origin` and not trained since."""
    base_model, license = inherited(origin)
    return CardFacts(
        language_pairs=model.config.language_pairs,
        task=model.config.task,
        parameters=model.num_parameters(),
        license=license,
        base_model=base_model,
        max_tokens=model.config.max_position_embeddings,
    )


def first_text(value: Any) -> str | None:
    value = value[0] if isinstance(value, list) and value else value
    return value if isinstance(value, str) else None


def seal(text: str) -> str:
    return text + SEAL.format(hashlib.sha256(text.encode()).hexdigest()[:16])


def unseal(card: str) -> str:
    return card[: -len(SEAL.format("0" * 16))]


def is_untouched(card: bytes) -> bool:
    text = card.decode(errors="replace")
    return text == seal(unseal(text))


def for_repository(card: bytes, repo: str) -> bytes:
    """The card with the repository's name in its example. An edited card stays as it is."""
    if not is_untouched(card):
        return card
    return seal(unseal(card.decode()).replace(f"\n{HERE}\n", f"\nname = {json.dumps(repo)}\n")).encode()


def render(facts: CardFacts, config: CrossDecConfig, *, stock: bool) -> str:
    directions = ", ".join(f"{plain(source)} → {plain(target)}" for source, target in facts.language_pairs)
    kind = "Translation model" if facts.task == "translation" else "Text-to-text model"
    front = yaml.safe_dump(metadata(facts, config), sort_keys=False)
    sections = [
        f"---\n{front}---",
        f"# {kind}: {directions}" if directions and facts.task == "translation" else f"# {kind}",
        "An encoder-decoder Transformer, saved by crossdec.",
        details(facts),
        "## Use",
        stock_example(config) if stock else pipeline_example(config),
        *scores(facts),
        "## Limits",
        limits(facts),
    ]
    return seal("\n\n".join(section for section in sections if section) + "\n\n")


def metadata(facts: CardFacts, config: CrossDecConfig) -> dict[str, Any]:
    translates = facts.task == "translation"
    tag = "translation" if translates else "text2text-generation"
    pairs = facts.language_pairs or taught_pairs(config, named=True)
    codes = [code for pair in pairs for code in pair if code]
    codes += [] if facts.language_pairs else config.language_token_ids
    languages = [language for language in dict.fromkeys(map(base_language, codes)) if language]
    license = facts.license and facts.license.lower()
    results = [
        {
            "task": {"type": tag},
            "dataset": {"type": "custom", "name": f"validation pairs, {label}"},
            "metrics": [{"type": key, "value": round(float(found[key]), 2)} for key in ("bleu", "chrf")],
        }
        for label, found in facts.scores.items()
    ]
    fields: dict[str, Any] = {
        "library_name": "transformers",
        "pipeline_tag": tag if translates else None,  # the Hub has none for text-to-text models
        "language": languages if translates else None,
        "license": license and (license if HUB_LICENSE.fullmatch(license) else "other"),
        "license_name": license_name(license),
        "base_model": facts.base_model if HUB_NAME.fullmatch(facts.base_model or "") else None,
        "tags": ["crossdec"] if translates else ["crossdec", tag],
        "model-index": results and [{"name": "crossdec", "results": results}],
    }
    return {key: value for key, value in fields.items() if value}


def license_name(license: str | None) -> str | None:
    if not license or license == "other" or HUB_LICENSE.fullmatch(license):
        return None
    return re.sub(r"[^a-z0-9.]+", "-", license).strip("-.")


def details(facts: CardFacts) -> str:
    counts = {
        "Parameters": facts.parameters,
        "Training pairs": facts.train_pairs,
        "Validation pairs": facts.valid_pairs,
    }
    lines = [f"- {label}: {count:,}" for label, count in counts.items() if count is not None]
    if HUB_NAME.fullmatch(facts.base_model or ""):
        lines.append(f"- Base model: `{facts.base_model}`")
    if facts.license:
        lines.append(f"- Licence: {plain(facts.license)}")
    return "\n".join(lines)


def example_direction(config: CrossDecConfig) -> Direction:
    if config.language_token_ids and not config.language_pairs:
        return Direction.choose(config, None, next(iter(config.language_token_ids)))
    return Direction.choose(config, *next(iter(taught_pairs(config, named=True)), (None, None)))


def needed_transformers() -> str:
    """The releases that the package declares, which are those that its saved code is tested with."""
    return next(line for line in requires("crossdec") or [] if re.match(r"transformers\b", line))


def pipeline_example(config: CrossDecConfig) -> str:
    direction = example_direction(config)
    codes = {"src_lang": direction.source_lang, "tgt_lang": direction.target_lang}
    named = codes.items() if config.language_token_ids or direction.prefix else ()
    languages = "".join(f", {option}={json.dumps(code)}" for option, code in named if code)
    return f"""\
The model's code comes with it, so crossdec need not be installed. It needs `{needed_transformers()}`.

```python
from transformers import pipeline

{HERE}
translate = pipeline("translation", model=name, trust_remote_code=True)
print(translate("Your text."{languages})[0]["translation_text"])
```"""


def stock_example(config: CrossDecConfig) -> str:
    direction, tags = example_direction(config), config.language_token_ids
    text = f"{direction.prefix}Your text."
    if direction.tag("first_source"):
        text = ("<2{}> " if config.original_model_type else ">>{}<< ").format(direction.target_lang) + text
    options = direction.generate_options()
    choice = "".join(f", {option}=tags[{json.dumps(direction.target_lang)}]" for option in options)
    listing = f"tags = {json.dumps(tags)}\n" if options else ""
    return f"""\
This is one of transformers' own architectures, so it needs no remote code.
It was written for `{needed_transformers()}`.

```python
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

{HERE}
tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForSeq2SeqLM.from_pretrained(name)
{listing}ids = model.generate(**tokenizer({json.dumps(text)}, return_tensors="pt"){choice})
print(tokenizer.decode(ids[0], skip_special_tokens=True))
```"""


def scores(facts: CardFacts) -> list[str]:
    if not facts.scores:
        return []
    rows = ["| direction | BLEU | chrF | exact matches |", "| --- | ---: | ---: | ---: |"]
    signatures = []
    for label, found in facts.scores.items():
        exact = f"{found['exact']:.1f}%" if "exact" in found else ""
        rows.append(f"| {plain(label)} | {found['bleu']:.2f} | {found['chrf']:.2f} | {exact} |")
        for metric, key in (("BLEU", "signature"), ("chrF", "chrf_signature")):
            if key in found:
                signatures.append(" " * 4 + " ".join(f"{metric} ({label}): {found[key]}".split()))  # as code
    return [
        "## Scores",
        "Greedy decoding of the validation pairs. They also guided training, so other text will score lower.",
        "\n".join(rows),
        *(["sacreBLEU signatures:", "\n".join(signatures)] if signatures else []),
    ]


def limits(facts: CardFacts) -> str:
    lines = [
        "- It can leave out, invent or reverse meaning while reading fluently. Check what matters.",
        "- It is weaker on text unlike its training data, and can repeat that data and its biases.",
    ]
    if facts.max_tokens:
        lines.append(f"- An input or an output holds at most {facts.max_tokens:,} tokens.")
    if facts.task == "translation":
        lines.append("- Give it one sentence at a time; `crossdec translate` splits longer text.")
    return "\n".join(lines)


def plain(text: str) -> str:
    """Users' text on one line, with nothing that Markdown or HTML would act on."""
    return re.sub(r"[\\`*\[\]<>&|#~$:@]|\b_|_\b", lambda m: f"&#{ord(m[0])};", " ".join(text.split()))

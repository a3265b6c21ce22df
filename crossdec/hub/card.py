"""The model card: README.md with the Hub's metadata. It ends in a checksum, so that an edit can be seen."""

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
from crossdec.storage.folder import ADAPTER_CONFIG, CARD, Name, adapter_base, find_file, is_hub_name
from crossdec.text.languages import base_language

logger = logging.getLogger(__name__)

# The releases that the package declares, which are those that its saved code is tested with.
TRANSFORMERS = next(line for line in requires("crossdec") or [] if re.match(r"transformers\b", line))
HERE = 'name = "."  # this folder, or its name on the Hub'
SEAL = "<!-- Written by crossdec, which never replaces a card that was edited. Checksum: {} -->\n"
# The Hub refuses a card whose licence is not one of its identifiers. Any other is filed under "other".
HUB_LICENSE = re.compile(
    r"mit|apache-2\.0|bsd(-[23]-clause)?|isc|mpl-2\.0|unlicense|afl-3\.0|artistic-2\.0|eupl-1\.[12]|odc-by|odbl"
    r"|gpl(-[23]\.0)?|lgpl(-2\.1|-3\.0)?|agpl-3\.0|openrail|cc|cc0-1\.0|cc-by-(2\.0|2\.5|3\.0)|cc-by-nc-[23]\.0"
    r"|cc-by-(nc-)?sa-3\.0|cc-by(-nc)?(-sa|-nd)?-4\.0|unknown|other"
)


@dataclass(frozen=True)
class Card:
    """What a model card says. It leaves out each fact that is None."""

    config: CrossDecConfig
    is_stock: bool = False  # whether the folder holds the model as one of transformers' own families
    parameters: int | None = None
    base_model: str | None = None
    license: str | None = None
    train_pairs: int | None = None
    valid_pairs: int | None = None
    scores: dict[str, dict[str, Any]] = field(default_factory=dict)  # by direction, greedy, on validation
    max_tokens: int | None = None  # by default, the model's positions

    @classmethod
    def of(cls, model: Any, origin: Name | None, *, license: str | None = None, **facts: Any) -> "Card":
        """Return the card of a model made from `origin`, whose licence it has unless `license` is given."""
        base_model, base_license = base_and_license(origin) if origin else (None, None)
        facts |= {"base_model": base_model, "license": license or base_license}
        return cls(model.config, parameters=model.num_parameters(), **facts)

    def write(self, scratch: Path, output: Path) -> None:
        """Write README.md among the files that will move into `output`, unless that has the user's own."""
        if (output / CARD).exists() and not is_unedited((output / CARD).read_bytes()):
            logger.info("Kept your own %s; delete it to get a new card.", CARD)
        else:
            (scratch / CARD).write_bytes(self.text().encode())

    def text(self) -> str:
        """Return the whole of README.md."""
        front_matter = yaml.safe_dump(self._metadata(), sort_keys=False)
        sections = [
            f"---\n{front_matter}---",
            f"# {self._title()}",
            "An encoder-decoder Transformer, saved by crossdec.",
            self._details(),
            "## Use",
            _stock_example(self.config) if self.is_stock else _pipeline_example(self.config),
            *self._score_sections(),
            "## Limits",
            self._limits(),
        ]
        return _seal("\n\n".join(section for section in sections if section) + "\n\n")

    def _metadata(self) -> dict[str, Any]:
        config, translates = self.config, self.config.task == "translation"
        task = "translation" if translates else "text2text-generation"
        codes = [code for pair in taught_pairs(config, named=True) for code in pair if code]
        codes += [] if config.language_pairs else config.language_token_ids
        languages = [language for language in dict.fromkeys(map(base_language, codes)) if language]
        license, license_name = self.license and self.license.lower(), None
        if license and not HUB_LICENSE.fullmatch(license):
            license, license_name = "other", re.sub(r"[^a-z0-9.]+", "-", license).strip("-.")
        results = [
            {
                "task": {"type": task},
                "dataset": {"type": "custom", "name": f"validation pairs, {label}"},
                "metrics": [{"type": key, "value": round(float(found[key]), 2)} for key in ("bleu", "chrf")],
            }
            for label, found in self.scores.items()
        ]
        fields: dict[str, Any] = {
            "library_name": "transformers",
            "pipeline_tag": task if translates else None,  # the Hub has none for text-to-text models
            "language": languages if translates else None,
            "license": license,
            "license_name": license_name,
            "base_model": self.base_model,
            "tags": ["crossdec"] if translates else ["crossdec", task],
            "model-index": results and [{"name": "crossdec", "results": results}],
        }
        return {key: value for key, value in fields.items() if value}

    def _title(self) -> str:
        if self.config.task != "translation":
            return "Text-to-text model"
        directions = ", ".join(_escaped(" → ".join(pair)) for pair in self.config.language_pairs)
        return f"Translation model: {directions}" if directions else "Translation model"

    def _details(self) -> str:
        details = {
            "Parameters": self.parameters and f"{self.parameters:,}",
            "Training pairs": self.train_pairs and f"{self.train_pairs:,}",
            "Validation pairs": self.valid_pairs and f"{self.valid_pairs:,}",
            "Base model": self.base_model and _escaped(self.base_model),
            "Licence": self.license and _escaped(self.license),
        }
        return "\n".join(f"- {label}: {value}" for label, value in details.items() if value)

    def _score_sections(self) -> list[str]:
        if not self.scores:
            return []
        rows = ["| direction | BLEU | chrF | exact matches |", "| --- | ---: | ---: | ---: |"]
        signatures = []  # each is one indented line, which Markdown shows as code
        for label, found in self.scores.items():
            figures = f"{found['bleu']:.2f} | {found['chrf']:.2f} | {found['exact']:.1f}%"
            rows.append(f"| {_escaped(label)} | {figures} |")
            for metric, key in (("BLEU", "signature"), ("chrF", "chrf_signature")):
                signatures.append("    " + " ".join(f"{metric} ({label}): {found[key]}".split()))
        return [
            "## Scores",
            "Greedy decoding of the validation pairs. They also guided training, so other text scores lower.",
            "\n".join(rows),
            "sacreBLEU signatures:",
            "\n".join(signatures),
        ]

    def _limits(self) -> str:
        max_tokens = self.max_tokens or self.config.max_position_embeddings
        lines = [
            "- It can leave out, invent or reverse meaning while reading fluently. Check what matters.",
            "- It is weaker on text unlike its training data, and can repeat that data and its biases.",
            f"- An input or an output holds at most {max_tokens:,} tokens.",
        ]
        if self.config.task == "translation":
            lines.append("- Give it one sentence at a time; `crossdec translate` splits longer text.")
        return "\n".join(lines)


def base_and_license(origin: Name) -> tuple[str | None, str | None]:
    """Return the base model, which is never a local path, and the licence of a model made from `origin`."""
    card = find_file(origin, CARD)
    try:
        metadata = (metadata_load(card) if card else None) or {}
    except (ValueError, yaml.YAMLError):
        logger.warning("The card of %s has unreadable metadata, so its licence is not carried over.", origin)
        metadata = {}

    def first(key: str) -> str | None:
        value = metadata.get(key)
        value = value[0] if isinstance(value, list) and value else value
        return value if isinstance(value, str) else None

    base = str(origin) if is_hub_name(origin) else first("base_model")
    license = (first("license_name") or "other") if first("license") == "other" else first("license")
    if not license and find_file(origin, ADAPTER_CONFIG) and (adapted := adapter_base(origin)):
        license = base_and_license(adapted)[1]
    return base if base and is_hub_name(base) else None, license


def is_unedited(card: bytes) -> bool:
    """Whether the card is as crossdec wrote it."""
    text = card.decode(errors="replace")
    return text == _seal(_unseal(text))


def for_repository(card: bytes, repo: str) -> bytes:
    """Return the card with the repository's name in its example. An edited card stays as it is."""
    if not is_unedited(card):
        return card
    return _seal(_unseal(card.decode()).replace(f"\n{HERE}\n", f"\nname = {json.dumps(repo)}\n")).encode()


def _seal(text: str) -> str:
    return text + SEAL.format(hashlib.sha256(text.encode()).hexdigest()[:16])


def _unseal(card: str) -> str:
    return card[: -len(SEAL.format("0" * 16))]


def _pipeline_example(config: CrossDecConfig) -> str:
    direction = _example_direction(config)
    codes = {"src_lang": direction.source_lang, "tgt_lang": direction.target_lang}
    named = codes.items() if config.language_token_ids or direction.prefix else ()
    languages = "".join(f", {option}={json.dumps(code)}" for option, code in named if code)
    return f"""\
The model's code comes with it, so crossdec need not be installed. It needs `{TRANSFORMERS}`.

```python
from transformers import pipeline

{HERE}
translate = pipeline("translation", model=name, trust_remote_code=True)
print(translate("Your text."{languages})[0]["translation_text"])
```"""


def _stock_example(config: CrossDecConfig) -> str:
    direction = _example_direction(config)
    text = f"{direction.prefix}Your text."
    if direction.tag("first_source"):
        text = ("<2{}> " if config.original_model_type else ">>{}<< ").format(direction.target_lang) + text
    options = direction.generate_options()
    choice = "".join(f", {option}=tags[{json.dumps(direction.target_lang)}]" for option in options)
    listing = f"tags = {json.dumps(config.language_token_ids)}\n" if options else ""
    return f"""\
This is one of transformers' own architectures, so it needs no remote code.
It was written for `{TRANSFORMERS}`.

```python
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

{HERE}
tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForSeq2SeqLM.from_pretrained(name)
{listing}ids = model.generate(**tokenizer({json.dumps(text)}, return_tensors="pt"){choice})
print(tokenizer.decode(ids[0], skip_special_tokens=True))
```"""


def _example_direction(config: CrossDecConfig) -> Direction:
    if config.language_token_ids and not config.language_pairs:
        return Direction.choose(config, None, next(iter(config.language_token_ids)))
    return Direction.choose(config, *next(iter(taught_pairs(config, named=True)), (None, None)))


def _escaped(text: str) -> str:
    """Return users' text on one line, with nothing that Markdown or HTML would act on."""
    return re.sub(r"[\\`*\[\]<>&|#~$:@]|\b_|_\b", lambda m: f"&#{ord(m[0])};", " ".join(text.split()))

"""Writers for each format, made without the readers' code."""

import csv
import datetime
import io
import json
from xml.sax.saxutils import escape

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import xlsxwriter

from crossdec.data.corpus import load_corpus

# Model-written, and awkward on purpose.
PAIRS = [
    ("The café is closed, sadly.", "Le café est fermé, hélas."),
    ('"Wait," she said; nobody did.', "« Attendez », dit-elle ; personne n’a attendu."),
    ("NA", "null"),
    ("007", "007"),
    ("It costs 5 € & it's <new>.", "Ça coûte 5 € et c'est déjà très élevé."),
    ("My sister's heart is elsewhere.", "Le cœur de ma sœur est ailleurs, à côté de la forêt."),
]


def read(path, source="en", target="fr", **options):
    corpus = load_corpus(path, source_lang=source, target_lang=target, **options)
    return [(pair[source or "source"], pair[target or "target"]) for pair in corpus[:]["translation"]]


def save(path, text, encoding="utf-8"):
    path.write_bytes(text.encode(encoding))
    return path


def table(rows, delimiter=",", **options):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter, **options).writerows(rows)
    return out.getvalue().replace("\r\n", "\n")


def plain_tsv(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


def records(pairs):
    return [{"translation": {"en": source, "fr": target}} for source, target in pairs]


def json_lines(values):
    return "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values)


def tmx_units(units, doctype=""):
    """`units` map language codes to XML."""
    body = "".join(
        "<tu>"
        + "".join(f'<tuv xml:lang="{code}"><seg>{xml}</seg></tuv>' for code, xml in unit.items())
        + "</tu>\n"
        for unit in units
    )
    return f'{doctype}<tmx version="1.4"><header srclang="en"/><body>\n{body}</body></tmx>'


def tmx(pairs):
    return tmx_units({"en": escape(source), "fr": escape(target)} for source, target in pairs)


def xliff1_file(body):
    return (
        '<xliff xmlns="urn:oasis:names:tc:xliff:document:1.2" version="1.2">\n'
        f'<file source-language="en" target-language="fr"><body>{body}</body></file></xliff>'
    )


def xliff2_file(body):
    return (
        '<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" version="2.0" srcLang="en" trgLang="fr">\n'
        f"<file>{body}</file></xliff>"
    )


def _sides(pairs):
    return [f"<source>{escape(source)}</source><target>{escape(target)}</target>" for source, target in pairs]


def xliff1(pairs):
    return xliff1_file("".join(f"<trans-unit>{sides}</trans-unit>\n" for sides in _sides(pairs)))


def xliff2(pairs):
    return xliff2_file("".join(f"<unit><segment>{sides}</segment></unit>\n" for sides in _sides(pairs)))


def po(pairs):
    def quote(text):
        return json.dumps(text, ensure_ascii=False)

    entries = [("", "Language: fr\n"), *pairs]
    return "".join(f"msgid {quote(source)}\nmsgstr {quote(target)}\n\n" for source, target in entries)


TEXT_FORMATS = {
    "plain.tsv": plain_tsv,
    "quoted.tsv": lambda pairs: table([("en", "fr"), *pairs], "\t"),
    "comma.csv": lambda pairs: table([("en", "fr"), *pairs]),
    "semicolon.csv": lambda pairs: table([("en", "fr"), *pairs], ";"),
    "list.json": lambda pairs: json.dumps(records(pairs), ensure_ascii=False, indent=1),
    "lines.jsonl": lambda pairs: json_lines(records(pairs)),
    "memory.tmx": tmx,
    "one.xlf": xliff1,
    "two.xliff": xliff2,
    "catalogue.po": po,
}


def workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"strings_to_formulas": False, "strings_to_urls": False}) as book:
        book.set_properties({"created": datetime.datetime(2024, 1, 1)})  # the same bytes on every run
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return path


def write(folder, name, pairs):
    """Save pairs in the format of that name, and return what to load."""
    path = folder / name
    if name == "aligned":
        for side, code in enumerate(["en", "fr"]):
            save(folder / f"aligned.{code}", "".join(pair[side] + "\n" for pair in pairs))
    elif name == "book.xlsx":
        workbook(path, pairs=[("en", "fr"), *pairs])
    elif name == "table.parquet":
        pq.write_table(pa.Table.from_pylist(records(pairs)), path)
    elif name == "saved":
        datasets.Dataset.from_list(records(pairs)).save_to_disk(path)
    else:
        save(path, TEXT_FORMATS[name](pairs))
    return path


FORMATS = [*TEXT_FORMATS, "aligned", "book.xlsx", "table.parquet", "saved"]

"""Stand-ins for a translator, and ways to put a document through one."""

import copy
import io
import re
from collections import Counter
from types import SimpleNamespace

from hypothesis import note
from hypothesis import strategies as st

from crossdec.text.segment import Kind, Segment, Span
from crossdec.translation.files import translate_file, translate_string
from crossdec.translation.results import Match, SegmentTranslation

STAND_IN = r"</?\d+/?>|\{x\d+\}"
SPELLINGS = {Kind.OPEN: "<{}>", Kind.CLOSE: "</{}>", Kind.WORD: "{{x{}}}"}
KEPT = STAND_IN + r"|&#?\w+;|%(?:\(\w+\))?[sd]|\{\{\w+\}\}|\{\w+, plural,|(?:one|other) (?=\{[A-Z])"
# What crossdec says of a translation for which the memory had nothing.
UNHELPED = re.compile(
    r"# crossdec: model, no match, risk \S+ \[\w{4}\](?:\r\n?|\n)| state-qualifier=\"mt-suggestion\""
    r"|\s*<note from=\"crossdec\">model, no match, risk [\d.]+</note>"
    r"|<notes>(?:<note category=\"crossdec\">[^<]*no match[^<]*</note>)+</notes>"
)
HOSTILE = [
    *"<>\"'%&\\|*_`[]{}#!$~-+=:\n\r\t\0\x0b\u2028\uffff ",
    *[
        "~A",
        "%1",
        "$x",
        "{0}",
        "-->",
        "]]>",
        "\n\n",
        "<b>",
        "</p>",
        "<!--",
        "<script>",
        "&amp;",
        "&nbsp;",
        "%s",
        "%(x)d",
        "{\\an8}",
        "1. ",
    ],
    *["![a](b)", "<1>", "</1>", "{x1}", "```", "\n---\n", "\n1\n00:00:01,000 --> 00:00:02,000\n", "é", "語"],
]


def stand_ins(segment):
    """A spelling for each span: `<1>` and `</1>` for a pair, `{x2}` for a word, and `<3/>` for any other."""
    numbers, spellings = {}, {}
    for span in segment.spans:
        opening = segment.partners.get(span) if span.kind is Kind.CLOSE else None
        numbers[span] = numbers[opening] if opening else len(set(numbers.values())) + 1
        spellings[SPELLINGS.get(span.kind, "<{}/>").format(numbers[span])] = span
    return spellings


def nesting(spans):
    """Each tag with the one that is open around it, and the count of each span."""
    found, unclosed = set(), [None]
    for span in spans:
        found.add((span, unclosed[-1]))
        unclosed = {Kind.OPEN: [*unclosed, span], Kind.CLOSE: unclosed[:-1] or [None]}.get(
            span.kind, unclosed
        )
    return {(span, around) for span, around in found if span.is_tag}, Counter(spans)


def result(segment, **fields):
    return SegmentTranslation(str(segment), segment=segment, **fields)


class Rewriter:
    """A translator that applies a function to each segment's text, and remembers what it was given.

    It keeps a translator's promise about spans: where the function breaks that, the source comes back.
    Its memory serves only an identical source.
    """

    def __init__(self, rewrite, source_lang="en", target_lang="fr"):
        self.rewrite, self.language_tags = rewrite, (source_lang, target_lang)
        self.seen, self.remembered, self.memory = [], [], []

    def with_memory(self, sources, targets):
        other = copy.copy(self)
        other.memory = list(zip(sources, targets, strict=True))
        self.remembered += [(str(source), str(target), source.context) for source, target in other.memory]
        return other

    def details(self, segments):
        return [self.recall(segment) or result(self.translate(segment)) for segment in segments]

    def recall(self, segment):
        for source, target in self.memory:
            if str(source) == str(segment) and not target.spans:
                return result(target, origin="memory", match=Match(str(source), str(target), 1.0))
        return None

    def translate(self, segment):
        spans = stand_ins(segment)
        self.seen.append(text := segment.fill(spans))
        pieces = [spans.get(part, part) for part in re.split(f"({STAND_IN})", self.rewrite(text))]
        is_kept = nesting([piece for piece in pieces if isinstance(piece, Span)]) == nesting(segment.spans)
        return Segment.of(pieces) if is_kept else segment


def identity():
    return Rewriter(str, None, None)


def shouting(target_lang="fr"):
    """Capitals show what was translated. Stand-ins and placeholders are kept, as a translator keeps them."""
    return Rewriter(
        lambda text: re.sub(f"({KEPT})|.", lambda m: m[1] or m[0].upper(), text), "en", target_lang
    )


def answering(answers):
    return Rewriter(answers.__getitem__)


@st.composite
def hostile(draw):
    """A translator that puts syntax around or inside its text, reverses it, or returns only syntax."""
    before, inside, after = (draw(st.lists(st.sampled_from(HOSTILE), max_size=4).map("".join)) for _ in "123")
    note(f"before {before!r}, inside {inside!r}, after {after!r}")
    return Rewriter(
        draw(
            st.sampled_from(
                [
                    lambda text: before + text + after,
                    lambda text: before + text.replace(" ", inside) + after,
                    lambda text: before + "".join(reversed(re.split(f"({KEPT})", text))) + after,
                    lambda text: before + "mot" + after,
                    lambda text: before,
                ]
            )
        )
    )


def translated(translator, text, format):
    return unannotated(translate_string(translator, text, format)[0])


def unannotated(text):
    return UNHELPED.sub("", text)


def through_file(translator, path, content=None, **options):
    """The bytes that come of a file, which is first written if `content` is given, and the warnings."""
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    output = io.BytesIO()
    warnings = translate_file(translator, path, output, **options)
    return output.getvalue(), warnings


def in_one_batch(translator, paths, **options):
    """What `through_file` gives for each file, but a real translator is called only once for them all."""
    segments = []

    def note_down(batch):
        segments.extend(batch)
        return identity().details(batch)

    for path in paths:
        through_file(
            SimpleNamespace(details=note_down, language_tags=translator.language_tags),
            path,
            memory=False,
            **options,
        )
    results = zip(segments, translator.details(segments, align=False), strict=True)

    def answer(segment):
        first, found = next(results)
        assert str(first) == str(segment)
        spans = dict(zip(first.spans, segment.spans, strict=True))  # the file has been parsed anew
        pieces = [spans.get(piece, piece) for piece in found.segment.pieces()]
        return result(Segment.of(pieces), warnings=found.warnings)

    replay = SimpleNamespace(details=lambda batch: map(answer, batch), language_tags=translator.language_tags)
    return [through_file(replay, path, memory=False, **options) for path in paths]

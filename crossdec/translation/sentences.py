"""From sentences to their finished translations: spans in place, the source's form, links and warnings."""

from dataclasses import replace
from typing import NamedTuple, TypeVar

from crossdec.text.form import ending_like, in_case, starting_like
from crossdec.text.layout import halves
from crossdec.text.literals import protect_literals
from crossdec.text.spans import HOLE, Masked
from crossdec.text.typography import plain, styled_like, without_entities
from crossdec.text.words import ATOM, LETTER
from crossdec.translation import checks
from crossdec.translation.alignment import Attention, word_links
from crossdec.translation.attempts import Attempt, Searcher
from crossdec.translation.draft import Draft, Item, items_of, tidy
from crossdec.translation.options import SearchOptions
from crossdec.translation.placement import place
from crossdec.translation.prompt import with_singulars
from crossdec.translation.results import Link, Translation, joined
from crossdec.translation.spacing import write

Key = TypeVar("Key")

MAX_SENTENCE = 512  # tokens; relative positions allow more than a model was trained on
LONGEST_TOKEN = 16  # characters, on average; a text that is far too long need not be tokenized to tell
TOKENS_PER_SPAN = 6  # at most, for a stand-in and its spaces


class Word(NamedTuple):
    spelling: str  # as the model saw it
    start: int
    end: int
    span: int | None = None


def fits(searcher: Searcher, sentence: Masked) -> bool:
    positions = searcher.model.config.max_position_embeddings
    if searcher.direction.translates:
        positions = min(positions // 2, MAX_SENTENCE)  # a translation needs room to grow
    text = sentence.fill(span.term for span in sentence.spans)
    room = positions - TOKENS_PER_SPAN * len(sentence.spans)
    # No token is shorter than a byte.
    if text.isascii() and len(searcher.codec.prefix) + len(text) + 4 <= room:
        return True
    return len(text) <= LONGEST_TOKEN * room and len(searcher.codec.sources([text])[0]) <= room


def translate_sentences(
    searcher: Searcher, sentences: list[Masked], options: SearchOptions
) -> list[list[Translation]]:
    """Each sentence's translation, and then its alternatives."""
    sentences = [protect_literals(sentence, searcher.locales) for sentence in sentences]
    sentences = list(map(searcher.vocabulary.protect_unknown, sentences))
    if searcher.languages[0] == "en":
        sentences = list(map(with_singulars, sentences))
    best = _attempt_each(searcher, dict(enumerate(sentences)), options)

    # A model that loses its way in a long sentence may manage each half.
    cuts = {row: cut for row, attempt in best.items() if attempt.cost and (cut := halves(sentences[row]))}
    parts = {(row, side): cut[side] for row, cut in cuts.items() for side in (0, 2)}
    halved = _attempt_each(searcher, parts, options)
    cuts = {
        row: cut for row, cut in cuts.items() if halved[row, 0].cost + halved[row, 2].cost < best[row].cost
    }

    chosen = {row: [halved[row, 0], halved[row, 2]] for row in cuts}
    for row in best.keys() - cuts.keys():
        chosen[row] = [best[row], *(searcher.alternatives(best[row]) if options.n_best > 1 else [])]
    finished = iter(
        _finish_all(searcher, [attempt for row in best for attempt in chosen[row]], options.align)
    )
    found = []
    for row, sentence in enumerate(sentences):
        own = [next(finished) for _ in chosen.get(row, ())] or [kept(sentence, align=options.align)]
        if row in cuts:
            own = [joined([part.source() for part in cuts[row]], [own[0], cuts[row][1].text, own[1]])]
        if sentence.spans and (
            unread := [fault.warning(sentence) for fault in checks.unreadable_faults(sentence)]
        ):
            own = [replace(one, warnings=one.warnings + unread) for one in own]
        found.append(own)
    return found


def transform_texts(
    searcher: Searcher, texts: list[Masked], options: SearchOptions
) -> list[list[Translation]]:
    """For a text2text model: the model's own output, of any length that it can write."""
    model, codec = searcher.model, searcher.codec
    sources = codec.sources([text.text for text in texts])
    found = [
        own[: options.n_best]
        for own in searcher.hypotheses(sources, [searcher.longest] * len(texts), options)
    ]
    rows = [
        (text, source, one) for text, source, own in zip(texts, sources, found, strict=True) for one in own
    ]
    pairs = [source for _, source, _ in rows], [one.ids for _, _, one in rows]
    weights = model.attention(*pairs, searcher.direction) if options.align and rows else []
    results = []
    for at, (text, source, one) in enumerate(rows):
        output = checks.CONTROL.sub(" ", codec.text(one.ids)).strip()
        links = []
        if options.align:
            attention = Attention(codec, source, one.ids, weights[at])
            links = _links(attention, *(_words(Masked(side), [], []) for side in (text.text, output)))
        faults = [checks.CUT_SHORT] * (len(one.ids) >= searcher.longest)
        faults += [checks.UNKNOWN_CHARACTER] * (model.tokenizer.unk_token_id in source)
        faults += [checks.UNWRITABLE] * (model.tokenizer.unk_token_id in one.ids)
        results.append(Translation(output, one.score, links, [fault.warning(text) for fault in faults]))
    each = iter(results)
    return [[next(each) for _ in own] for own in found]


def kept(text: Masked, *, align: bool) -> Translation:
    """Text that does not go through the model, each word linked to itself."""
    if not align:
        return Translation(str(text))
    sources, targets = (
        _words(text, texts, texts) for texts in ([s.source for s in text.spans], [s.text for s in text.spans])
    )
    return Translation(
        str(text), 0.0, [[a.start, a.end, b.start, b.end] for a, b in zip(sources, targets, strict=True)]
    )


def _attempt_each(
    searcher: Searcher, sentences: dict[Key, Masked], options: SearchOptions
) -> dict[Key, Attempt]:
    readable = {key: sentence for key, sentence in sentences.items() if LETTER.search(sentence.text)}
    return dict(zip(readable, searcher.best(list(readable.values()), options), strict=True))


def _finish_all(searcher: Searcher, attempts: list[Attempt], align: bool) -> list[Translation]:
    """Attention costs another pass through the model, so it is computed only where it is needed."""
    rows = [
        row
        for row, attempt in enumerate(attempts)
        if checks.EMPTY not in attempt.faults and (align or _lacks_spans(attempt))
    ]
    pairs = [attempts[row].source for row in rows], [attempts[row].target for row in rows]
    weights = searcher.model.attention(*pairs, searcher.direction) if rows else []
    attention = {
        row: Attention(searcher.codec, attempts[row].source, attempts[row].target, own)
        for row, own in zip(rows, weights, strict=True)
    }
    return [_finish(searcher, attempt, attention.get(row), align) for row, attempt in enumerate(attempts)]


def _lacks_spans(attempt: Attempt) -> bool:
    spans = attempt.prompt.sentence.spans
    return bool(spans) and sum(isinstance(item, int) for item in attempt.draft.items) < len(spans)


def _finish(searcher: Searcher, attempt: Attempt, attention: Attention | None, align: bool) -> Translation:
    prompt, draft, faults = attempt.prompt, attempt.draft, attempt.faults
    sentence = prompt.sentence
    if checks.EMPTY in faults:
        return replace(
            kept(sentence, align=align), score=attempt.score, warnings=[checks.EMPTY.warning(sentence)]
        )

    if any(fault.template == checks.INVENTED_PLACEHOLDER.template for fault in faults):
        draft = replace(draft, items=_without_syntax(sentence, draft))
    if sentence.spans:
        draft = replace(draft, items=place(prompt, draft, attention if _lacks_spans(attempt) else None))
        target, order = write(sentence, draft)
        if attempt.lost:  # a number that the model made of a span has now given way to it
            faults = [fault for fault in faults if fault.template != checks.INVENTED_NUMBER.template]
            faults += checks.invented_numbers(prompt, target.text, [], searcher.locales)
    else:
        target, order = Masked(draft.text), []

    source = without_entities(sentence.text)
    text = starting_like(source, ending_like(plain(source), target.text), searcher.vocabulary.cost)
    target = Masked(styled_like(source, in_case(text, prompt.case, source)), target.spans)

    links = []
    if align and attention:
        readings = [prompt.reading(index) for index in range(len(sentence.spans))]
        sources = _words(sentence, [span.source for span in sentence.spans], readings)
        spellings = [draft.written.get(i) or (readings[i] if i in attempt.draft.items else "") for i in order]
        targets = _words(target, [span.text for span in target.spans], spellings)
        links = _links(
            attention, sources, [w if w.span is None else w._replace(span=order[w.span]) for w in targets]
        )
    return Translation(str(target), attempt.score, links, [fault.warning(sentence) for fault in faults])


def _without_syntax(sentence: Masked, draft: Draft) -> list[Item]:
    text = "".join(item if isinstance(item, str) else HOLE for item in draft.items)
    while invented := checks.invented_syntax(sentence, text.replace(HOLE, "\0")):
        text = text.replace(invented[0], " ")
    return items_of(tidy(text), (item for item in draft.items if isinstance(item, int)))


def _words(text: Masked, texts: list[str], spellings: list[str]) -> list[Word]:
    """Its words and spans, with their offsets once each HOLE is filled from `texts`."""
    words, offset = [], 0
    for index, between in enumerate(text.text.split(HOLE) if text.spans else [text.text]):
        if index:
            words.append(Word(spellings[index - 1], offset, offset + len(texts[index - 1]), index - 1))
            offset = words[-1].end
        words += [
            Word(m[0], offset + m.start(), offset + m.end()) for m in ATOM.finditer(between) if m[0].strip()
        ]
        offset += len(between)
    return words


def _links(attention: Attention, sources: list[Word], targets: list[Word]) -> list[Link]:
    """A span is linked to itself, and the words by attention."""
    spans = {word.span: word for word in sources if word.span is not None}
    pairs = [(spans[word.span], word) for word in targets if word.span is not None]
    weights = attention.between(*([word.spelling for word in side] for side in (sources, targets)))
    weights[:, [word.span is not None for word in sources]] = 0
    weights[[word.span is not None for word in targets]] = 0
    found = word_links(weights, *([word.spelling for word in side] for side in (sources, targets)))
    pairs += [(sources[i], targets[j]) for i, j in found]
    return sorted([a.start, a.end, b.start, b.end] for a, b in pairs)

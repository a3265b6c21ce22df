"""A server on a free loopback port, and translators that do as a test tells them."""

import re
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import httpx2

from crossdec.server.app import create_server, listen
from crossdec.server.service import Service
from crossdec.text.segment import Segment
from crossdec.translation.results import Match, SegmentTranslation, Translation, TranslationWarning


@dataclass(eq=False)
class Shouting:
    """Translates into capitals. A text that holds "wait" stays in the model until `released` is set."""

    language_pairs: list = field(default_factory=lambda: [("en", "fr")])
    source_lang: str | None = None
    target_lang: str | None = None
    batches: list = field(default_factory=list)
    waiting: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(0))
    released: threading.Event = field(default_factory=threading.Event)

    def for_languages(self, source_lang, target_lang):
        return replace(self, source_lang=source_lang, target_lang=target_lang)

    def n_best(self, texts, n, *, beams, align):
        self.batches.append((self.source_lang, self.target_lang, strings := list(map(str, texts))))
        if any("wait" in text for text in strings):
            self.waiting.release()
            assert self.released.wait(60)
        for text in strings:
            if "crash" in text:
                raise RuntimeError(f"a bug that quotes {text}")
        return [[self._translation(text, rank, align) for rank in range(n)] for text in texts]

    def _translation(self, text, rank, align):
        links = [[*word.span(), *word.span()] for word in re.finditer(r"\S+", str(text)) if align]
        warnings = [TranslationWarning("number", f"Check {text}")] if "13" in str(text) else []
        found = self._provenance(str(text))
        if isinstance(text, Segment):
            shouted = Segment(text.text.upper(), text.spans)
            return SegmentTranslation(str(shouted), -1.0, links, warnings, segment=shouted, **found)
        return Translation(text.upper() + "!" * rank, -1.0 - rank, links, warnings, **found)

    def _provenance(self, text):
        """Its memory holds each text that starts with "stored", and a near one for each with "like"."""
        if text.startswith("stored"):
            return {"origin": "memory", "match": Match(text, text.upper(), 1.0), "risk": 0.05}
        match = Match(f"{text} too", f"{text} too".upper(), 0.8) if "like" in text else None
        return {"match": match, "risk": 0.9 if "13" in text else 0.2}


@contextmanager
def serving(*translators, api_key=None, memory=False, cors=()):
    """Yields a client of the server."""
    models = [(f"model {number}", one) for number, one in enumerate(translators, start=1)]
    server = create_server(Service(models, memory=memory), api_key, cors)
    with listen("127.0.0.1", 0) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],))
        with httpx2.Client(base_url=address, timeout=60, trust_env=False, verify=False) as client:
            thread.start()
            try:
                yield client
            finally:
                server.should_exit = True
                thread.join()

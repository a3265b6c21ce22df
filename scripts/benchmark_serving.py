"""Measure the throughput, latency and memory of `crossdec serve` under clients that send single sentences.

    python scripts/benchmark_serving.py $DATA/news-en-fr/valid

The clients share the server's cores. Each reply is compared with the offline translation of its own sentence.
Run nothing else meanwhile.
"""

import argparse
import http.client
import json
import re
import statistics
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice

import harness
import psutil


class Client(threading.local):
    """A connection to the server for each thread."""

    def __init__(self, port: int, source: str, target: str) -> None:
        self.connection = http.client.HTTPConnection("127.0.0.1", port)
        self.languages = {"source": source, "target": target}

    def translate(self, text: str) -> str:
        body = json.dumps({"q": text, **self.languages})
        self.connection.request("POST", "/translate", body.encode(), {"Content-Type": "application/json"})
        return json.load(self.connection.getresponse())["translatedText"]


def offline(args: argparse.Namespace, lines: list[str]) -> tuple[dict[str, str], float]:
    """Return each line's translation without a server, and the sentences a second."""
    translator = harness.open_translator(args)
    seconds, found = harness.timed(lambda: translator.details(lines, align=False))
    return {line: one.text for line, one in zip(lines, found, strict=True)}, len(lines) / seconds


def main() -> None:
    parser = harness.new_parser(__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--sentences", type=int, default=1000, help="the requests go through these in turn")
    parser.add_argument("--requests", type=int, default=10_000)
    harness.add_model(parser)
    args = parser.parse_args()
    pairs = harness.read_pairs(args.corpus, args.source_lang, args.target_lang)
    lines = harness.spread(list(dict.fromkeys(source for source, _ in pairs)), args.sentences)
    expected, offline_speed = offline(args, lines)
    asked = list(islice(cycle(lines), args.requests))
    replies, megabytes = [], []

    def ask_all() -> None:
        with ThreadPoolExecutor(args.clients) as clients:
            for reply in clients.map(lambda line: harness.timed(client.translate, line), asked):
                replies.append(reply)
                if len(replies) % max(1, len(asked) // 5) == 0:
                    megabytes.append(round(server.memory_info().rss / 1e6))

    command = harness.command("serve", *harness.model_flags(args), "--port", 0)
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            addresses = (re.search(r"127.0.0.1:(\d+)", line) for line in server.stderr)
            client = Client(int(next(filter(None, addresses))[1]), args.source_lang, args.target_lang)
            client.translate("Warm up.")
            speed = len(asked) / harness.timed(ask_all)[0]
        finally:
            server.terminate()

    # Rounding depends on the batch, so a reply may differ from the offline one without being another's.
    known = set(expected.values())
    kinds = Counter(
        "same" if text == expected[line] else "another request's" if text in known else "reworded"
        for line, (_, text) in zip(asked, replies, strict=True)
    )
    percentiles = statistics.quantiles([seconds for seconds, _ in replies], n=100)
    row = {
        "sentences a second": speed,
        "offline": offline_speed,
        "share": f"{speed / offline_speed:.0%}",
        "median latency": percentiles[49],
        "99th percentile": percentiles[98],
        "replies": dict(kinds),
        "MB after each fifth": megabytes,
    }
    harness.print_table([row])
    harness.print_machine()


if __name__ == "__main__":
    main()

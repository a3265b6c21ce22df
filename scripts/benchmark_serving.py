"""Throughput, latency and memory of `crossdec serve` under clients that each send single sentences.

    python scripts/benchmark_serving.py $DATA/news-en-fr/valid.en --engine ctranslate2 --int8

The clients share the server's cores. Each reply is compared with the offline translation of its own sentence.
Run nothing else meanwhile.
"""

import argparse
import http.client
import json
import re
import statistics
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path

import psutil

from crossdec import Translator


class Client(threading.local):
    def __init__(self, port: int) -> None:
        self.connection = http.client.HTTPConnection("127.0.0.1", port)

    def ask(self, text: str) -> tuple[str, float]:
        """The translation, and the seconds that it took."""
        started = time.perf_counter()
        body = json.dumps({"q": text, "source": "en", "target": "fr"})
        self.connection.request("POST", "/translate", body.encode(), {"Content-Type": "application/json"})
        return json.load(self.connection.getresponse())["translatedText"], time.perf_counter() - started


def offline(args: argparse.Namespace, lines: list[str]) -> tuple[dict[str, str], float]:
    """Each line's translation, and the sentences a second."""
    translator = Translator(args.model, engine=args.engine, int8=args.int8)
    translator.details(["Warm up."], align=False)
    started = time.perf_counter()
    found = translator.details(lines, align=False)
    speed = len(lines) / (time.perf_counter() - started)
    return {line: one.text for line, one in zip(lines, found, strict=True)}, speed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("text", type=Path, help="English, a sentence a line")
    parser.add_argument("--model", default="starter")
    parser.add_argument("--engine", default="torch")
    parser.add_argument("--int8", action="store_true")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--sentences", type=int, default=1000, help="the requests go through these in turn")
    parser.add_argument("--requests", type=int, default=10_000)
    args = parser.parse_args()
    lines = list(dict.fromkeys(args.text.read_text("utf-8").splitlines()))[: args.sentences]
    expected, offline_speed = offline(args, lines)
    asked = list(islice(cycle(lines), args.requests))

    flags = ["--model", args.model, "--engine", args.engine, *["--int8"] * args.int8, "--port", "0"]
    command = [Path(sys.executable).with_name("crossdec"), "serve", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            addresses = (re.search(r"127.0.0.1:(\d+)", line) for line in server.stderr)
            client = Client(int(next(filter(None, addresses))[1]))
            client.ask("Warm up.")
            replies, megabytes, started = [], [], time.perf_counter()
            with ThreadPoolExecutor(args.clients) as clients:
                for reply in clients.map(client.ask, asked):
                    replies.append(reply)
                    if len(replies) % max(1, len(asked) // 5) == 0:
                        megabytes.append(round(psutil.Process(server.pid).memory_info().rss / 1e6))
            speed = len(asked) / (time.perf_counter() - started)
        finally:
            server.terminate()

    # Rounding depends on the batch, so a reply may differ from the offline one without being another's.
    known = set(expected.values())
    kinds = Counter(
        "same" if text == expected[line] else "another request's" if text in known else "reworded"
        for line, (text, _) in zip(asked, replies, strict=True)
    )
    percentiles = statistics.quantiles([seconds for _, seconds in replies], n=100)
    print(f"offline  {offline_speed:.1f} sentences/s")
    print(f"served   {speed:.1f} sentences/s, {speed / offline_speed:.0%} of offline")
    print(f"latency  median {percentiles[49]:.2f} s, 99th percentile {percentiles[98]:.2f} s")
    print(f"replies  {dict(kinds)}")
    print(f"memory   {megabytes} MB, after each fifth of the requests")


if __name__ == "__main__":
    main()

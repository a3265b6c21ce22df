"""Serve models over HTTP, with LibreTranslate's API and a page to try them on."""

import argparse
import os
import re

from crossdec.cli import shared
from crossdec.errors import InputError
from crossdec.system.options import Several, Whole
from crossdec.system.processes import Processes
from crossdec.translation.options import SearchOptions, TranslatorOptions

KEY_VARIABLE = "CROSSDEC_API_KEY"


def origin(value: str) -> str:
    """Parse a site's address into the origin that browsers send, which has no default port."""
    found = re.fullmatch(r"\*|(https?)://[a-z\d._:\[\]-]+", site := value.lower().removesuffix("/"))
    if not found:
        raise InputError(f"must be a site without a path, such as https://example.org, or *, not {value!r}")
    return site.removesuffix(":443" if found[1] == "https" else ":80")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--host", default="127.0.0.1", help="address to listen on (default: %(default)s)")
    shared.add_flag(parser, "port", 5000, Whole(0, 65535), "0 takes any free one")
    parser.add_argument("--api-key", metavar="KEY", help=f"require this key (default: ${KEY_VARIABLE})")
    cors = "a site whose pages may call the API, or * for any; repeat for more"
    shared.add_flag(parser, "cors", None, Several(origin), cors, metavar="ORIGIN")
    shared.add_models(parser, "to serve more directions")
    TranslatorOptions.add_flags(parser)
    SearchOptions.add_flags(parser, skip=["n_best", "split"])


def run(args: argparse.Namespace) -> None:
    try:
        from crossdec.server.app import create_server, listen, serve
    except ModuleNotFoundError as error:
        raise InputError(f"Serving needs {error.name}; install crossdec with its extra [server].") from None
    from crossdec.server.service import Service

    api_key = os.environ.get(KEY_VARIABLE) if args.api_key is None else args.api_key
    if api_key == "":  # most likely a variable that was never set, so the server must not start unguarded
        raise InputError(f"The API key is empty; give one, or leave out `api_key` and {KEY_VARIABLE}.")
    with listen(args.host, args.port) as listener:  # first, since a large model takes long to load
        models = [
            (model or "The model", shared.open_translator(args, Processes(), model=model))
            for model in args.model or [None]
        ]
        one_way = bool(args.source_lang or args.target_lang or args.glossary or args.memory)
        beams = SearchOptions.from_flags(args).beams
        service = Service(models, beams=beams, one_way=one_way, memory=bool(args.memory))
        serve(create_server(service, api_key, args.cors or ()), listener)

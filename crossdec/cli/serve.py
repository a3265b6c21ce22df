"""Serve models over HTTP, with LibreTranslate's API and a page to try them on."""

import argparse
import os

from crossdec.cli import options, running
from crossdec.errors import InputError

KEY_VARIABLE = "CROSSDEC_API_KEY"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    running.add_model(parser, repeated="to serve more directions")
    parser.add_argument("--host", default="127.0.0.1", help="address to listen on (default: %(default)s)")
    parser.add_argument(
        "--port",
        type=options.at_least(0, at_most=65535),
        default=5000,
        help="0 takes any free one (default: %(default)s)",
    )
    parser.add_argument("--api-key", metavar="KEY", help=f"require this key (default: ${KEY_VARIABLE})")
    running.add_search(parser, mbr=False)


def run(args: argparse.Namespace) -> None:
    try:
        from crossdec.server.app import create_app
        from crossdec.server.listening import listen, serve
    except ModuleNotFoundError as error:
        raise InputError(f"Serving needs {error.name}; install crossdec with its extra [server].") from None
    from crossdec.server.service import Service
    from crossdec.system.processes import Processes

    api_key = os.environ.get(KEY_VARIABLE) if args.api_key is None else args.api_key
    if api_key == "":  # most likely a variable that was never set, so the server must not start unguarded
        raise InputError(f"The API key is empty; give one, or leave out `api_key` and {KEY_VARIABLE}.")
    with listen(args.host, args.port) as listener:  # first, since a large model takes long to load
        models = [
            (model or "starter", running.open_translator(args, Processes(), model=model))
            for model in args.model or [None]
        ]
        one_way = bool(args.source_lang or args.target_lang or args.glossary)
        service = Service(models, one_way=one_way, **running.search_options(args))
        serve(create_app(service, api_key=api_key), listener)

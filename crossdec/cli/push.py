"""Publish a model's folder on the Hugging Face Hub, in one commit."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="the model's folder, or `starter`")
    parser.add_argument("repo", metavar="REPO", help="the repository, as owner/name; created if need be")
    parser.add_argument("--private", action="store_true", help="publish only into a private repository")


def run(args: argparse.Namespace) -> None:
    from crossdec.hub.push import push

    print(push(args.model, args.repo, private=args.private))

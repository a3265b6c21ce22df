"""The library's messages in the command's words: where they name an argument, the user needs its flag."""

import argparse
import logging
import re

ARGUMENT = re.compile(r"`(\w+)(?:=([^`]*))?`")


def with_flags(message: str, command: argparse.ArgumentParser) -> str:
    """`source_lang` becomes --source-lang and `engine=torch` --engine torch, if the command has that flag."""
    flags = {action.dest: action for action in command._actions if action.option_strings}

    def as_flag(match: re.Match[str]) -> str:
        name, value = match.groups()
        if name not in flags:
            return match[0]
        flag = flags[name].option_strings[0]
        return flag if value is None or flags[name].nargs == 0 else f"{flag} {value}"

    return ARGUMENT.sub(as_flag, message)


class FlagFormatter(logging.Formatter):
    def __init__(self, command: argparse.ArgumentParser) -> None:
        super().__init__()
        self.command = command

    def format(self, record: logging.LogRecord) -> str:
        # Only the template is reworded, since its values may be the user's text.
        template = with_flags(str(record.msg), self.command)
        return template % record.args if record.args else template

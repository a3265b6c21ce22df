# crossdec core: this file is copied into every saved model.
"""The errors that are the user's to mend. Each is also the built-in exception of its kind.

A message names an argument in backticks, as `beams` or `engine=torch`. The command shows it as its flag.
"""


class CrossDecError(Exception):
    """A mistake in what the user gave. The message names the cause and the remedy."""


class InputError(CrossDecError, ValueError):
    """An argument, a model or a file's content cannot be used."""


class InputTypeError(CrossDecError, TypeError):
    """An argument has the wrong type."""


class FileError(CrossDecError, OSError):
    """A file, a folder or a repository cannot be read or written."""


class MissingError(FileError, FileNotFoundError):
    pass


class ExistsError(FileError, FileExistsError):
    pass


class AccessError(FileError, PermissionError):
    pass


class NotAFileError(FileError, IsADirectoryError):
    pass


class NotAFolderError(FileError, NotADirectoryError):
    pass


class NetworkError(FileError, ConnectionError):
    pass

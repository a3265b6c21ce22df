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
    """A file or folder does not exist."""


class ExistsError(FileError, FileExistsError):
    """Writing would replace something that must be kept."""


class AccessError(FileError, PermissionError):
    """Permission to read or write is lacking."""


class NotAFileError(FileError, IsADirectoryError):
    """A folder stands where a file is needed."""


class NotAFolderError(FileError, NotADirectoryError):
    """A file stands where a folder is needed."""


class NetworkError(FileError, ConnectionError):
    """A connection failed or was cut short."""

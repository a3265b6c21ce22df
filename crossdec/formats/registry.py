"""The class that reads and writes each format."""

from crossdec.formats.document import Document
from crossdec.formats.html import Html
from crossdec.formats.json import Json
from crossdec.formats.markdown import Markdown
from crossdec.formats.po import Po
from crossdec.formats.srt import Srt
from crossdec.formats.text import PlainText
from crossdec.formats.vtt import Vtt
from crossdec.formats.xliff import Xliff

DOCUMENTS: dict[str, type[Document]] = {
    "po": Po,
    "xliff": Xliff,
    "json": Json,
    "srt": Srt,
    "vtt": Vtt,
    "markdown": Markdown,
    "html": Html,
    "text": PlainText,
}

from crossdec.formats.po import CHARSET, parse  # noqa  FORWARD

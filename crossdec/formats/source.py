from crossdec.formats.document import Source  # noqa  FORWARD

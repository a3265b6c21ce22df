from crossdec.formats.inline import Kind  # noqa  FORWARD

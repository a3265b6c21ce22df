from crossdec.storage import loading  # noqa  FORWARD

from crossdec.hub.export import to_stock  # noqa  FORWARD

from crossdec.system.outputs import private_cache  # noqa  FORWARD

from crossdec.system.processes import allowed_cores  # noqa  FORWARD

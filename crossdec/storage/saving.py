from crossdec.storage.loading import save_model  # noqa  FORWARD

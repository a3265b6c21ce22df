from crossdec.storage.loading import read_tokenizer  # noqa  FORWARD

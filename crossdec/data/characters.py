from crossdec.data.tokenizer import unknown_characters  # noqa  FORWARD

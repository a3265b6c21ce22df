from crossdec.formats.json import DECODER, SURROGATE, Keys, messages, parse, values  # noqa  FORWARD

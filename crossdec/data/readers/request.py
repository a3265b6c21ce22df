from crossdec.data.readers import LanguagesAbsent  # noqa  FORWARD

from crossdec.formats import BILINGUAL, EXTENSIONS, FORMATS, choose_format, format_named, format_of  # noqa  FORWARD

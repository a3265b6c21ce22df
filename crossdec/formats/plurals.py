from crossdec.formats.catalogue import PluralForms, is_shared  # noqa  FORWARD

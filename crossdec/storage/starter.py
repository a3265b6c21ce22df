from crossdec.storage.folder import STARTER_MODEL, STARTERS, TATOEBA_STARTER, resolve_starter  # noqa  FORWARD

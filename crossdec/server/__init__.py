"""`crossdec serve`: LibreTranslate's HTTP API, and one page that uses it."""

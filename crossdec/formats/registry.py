from crossdec.formats import FORMATS, document_class  # FORWARD

DOCUMENTS = {name: document_class(name) for name in FORMATS}

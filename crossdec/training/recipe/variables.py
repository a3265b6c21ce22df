from crossdec.data.placeholders import Frame, MaskedVariables, invents_variables, may_have_variables  # noqa  FORWARD

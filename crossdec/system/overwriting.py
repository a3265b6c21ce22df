from crossdec.system.outputs import Merge, check_apart, is_same_file, new_output, new_text_output  # noqa  FORWARD

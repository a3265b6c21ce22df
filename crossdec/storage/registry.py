"""Importing this module makes the Auto classes know crossdec's models."""

from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoModelForSeq2SeqLM

from crossdec.configuration import CrossDecConfig
from crossdec.modeling import CrossDecForCausalLM, CrossDecForConditionalGeneration, CrossDecModel

# A folder's own copy of these classes may be registered already.
AutoConfig.register(CrossDecConfig.model_type, CrossDecConfig, exist_ok=True)
AutoModel.register(CrossDecConfig, CrossDecModel, exist_ok=True)
AutoModelForSeq2SeqLM.register(CrossDecConfig, CrossDecForConditionalGeneration, exist_ok=True)
AutoModelForCausalLM.register(CrossDecConfig, CrossDecForCausalLM, exist_ok=True)

"""How much of a trained model a fine-tuning run keeps."""

import logging
from dataclasses import replace

from crossdec.configuration import CrossDecConfig
from crossdec.errors import InputError
from crossdec.training.arguments import CrossDecTrainingArguments
from crossdec.training.recipe.corpora import Corpora
from crossdec.training.recipe.options import Options
from crossdec.training.recipe.plan import BYTES_PER_TOKEN, LARGE_CORPUS, Plan, given
from crossdec.translation.language_choice import choose_direction

logger = logging.getLogger(__name__)

RETAIN = 0.5
UNTRAINED_CHRF = 15.0  # a model below this has nothing to keep


def plan_retention(plan: Plan, options: Options, base: CrossDecConfig, corpora: Corpora) -> Plan:
    """A new domain keeps a share of the original's weights, and a cut decoder all that is around it.

    A new task or language needs the whole of its update, and a large corpus is a training in its own right.
    """
    known = translates(base, corpora)
    adapting = known and not options.decoder_layers and corpora.size / BYTES_PER_TOKEN < LARGE_CORPUS
    healing = known and bool(options.decoder_layers) and not options.extend_vocabulary
    retain = given(options.retain, RETAIN * adapting)
    return replace(
        plan,
        retain=retain,
        learning_rate=plan.learning_rate * slowing(retain, options, muon=plan.muon),
        only_decoder=healing,
        add_characters=plan.add_characters and not healing,  # their embeddings could not learn
    )


def translates(config: CrossDecConfig, corpora: Corpora) -> bool:
    """Whether a model takes all of the corpora's directions already."""
    try:
        return corpora.translating and all(
            choose_direction(config, *pairs.languages).translates for pairs in corpora.train
        )
    except InputError:
        return False


def slowing(retain: float, options: Options, *, muon: bool) -> float:
    """A factor for the planned rate, since smaller steps forget less.

    Muon's planned rate is that from scratch. AdamW's is a rate for fine-tuning already.
    """
    return (1 - retain) ** 2 if muon and not options.learning_rate else 1.0


def release_if_untrained(args: CrossDecTrainingArguments, options: Options, chrf: float) -> None:
    """Take back the default retention of an original that validates at this chrF, if it is too poor."""
    if args.retain and options.retain is None and chrf < UNTRAINED_CHRF:
        args.learning_rate /= slowing(args.retain, options, muon=bool(args.muon))
        args.retain = 0.0
        logger.info(
            "The model does not translate this text yet, so nothing is retained and the rate is %.2g.",
            args.learning_rate,
        )

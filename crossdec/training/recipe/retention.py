"""How much of a trained model a fine-tuning run keeps."""

import logging
from dataclasses import replace

from crossdec.configuration import CrossDecConfig
from crossdec.errors import InputError
from crossdec.training.recipe.corpora import Corpora
from crossdec.training.recipe.options import Options
from crossdec.training.recipe.plan import BYTES_PER_TOKEN, LARGE_CORPUS, Plan
from crossdec.translation.language_choice import choose_direction

logger = logging.getLogger(__name__)

RETAIN = 0.5
UNTRAINED_CHRF = 15.0  # a model below this has nothing to keep


def plan_retention(plan: Plan, options: Options, base: CrossDecConfig, corpora: Corpora) -> Plan:
    """A new domain keeps a share of the original's weights, and a cut decoder all that is around it.

    A new task or language needs the whole of its update. So does a large corpus, which takes the weights too
    far for their mean with the original's to be a good model.
    """
    known = translates(base, corpora)
    adapting = known and not options.decoder_layers and corpora.size / BYTES_PER_TOKEN < LARGE_CORPUS
    healing = known and bool(options.decoder_layers) and not options.extend_vocabulary
    return replace(
        plan,
        retain=RETAIN * adapting if options.retain is None else options.retain,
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


def worth_retaining(share: float, options: Options, chrf: float) -> float:
    """The share to keep of an original that validates at this chrF."""
    if share and options.retain is None and chrf < UNTRAINED_CHRF:
        logger.info("The model does not translate this text yet, so none of its weights are retained.")
        return 0.0
    return share

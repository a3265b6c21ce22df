"""Writing a run's finished model, its card and its results."""

import logging
from typing import Any

from crossdec.data.shortlist import Shortlist
from crossdec.hub.card import CardFacts, inherited, write_card
from crossdec.storage.saving import save_model
from crossdec.training.recipe.fitting import RecipeTrainer
from crossdec.training.recipe.options import Options
from crossdec.training.recipe.output import OutputFolder

logger = logging.getLogger(__name__)


def save(
    trainer: RecipeTrainer,
    shortlist: Shortlist | None,
    results: dict[str, Any],
    options: Options,
    folder: OutputFolder,
    limit: int,
    real_pairs: int,
) -> None:
    model = trainer.accelerator.unwrap_model(trainer.model)
    base_model, base_license = inherited(options.base) if options.base else (None, None)
    folder.write_log(trainer.state.log_history)
    with folder.new_model(results, keep_checkpoints=bool(options.save_steps)) as scratch:
        if options.lora:  # apart from the merged model, or loading would apply it a second time
            model.save_pretrained(scratch / "adapter")
            model = model.merge_and_unload()
        save_model(scratch, model, trainer.processing_class, shortlist)
        facts = CardFacts(
            language_pairs=model.config.language_pairs,
            task=model.config.task,
            parameters=model.num_parameters(),
            train_pairs=real_pairs if results["steps"] else None,
            valid_pairs=len(trainer.eval_dataset) if "eval_bleu" in results else None,
            scores=trainer.compute_metrics.by_direction(results) if "eval_bleu" in results else {},
            license=options.license or base_license,
            base_model=base_model,
            max_tokens=limit,
        )
        write_card(scratch, facts, earlier=folder.path)
    logger.info("Saved the model in %s.", folder.path)

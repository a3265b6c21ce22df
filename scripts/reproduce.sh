#!/usr/bin/env bash
# Train and score the models of docs/benchmarks.md and model_card.md.
# Run nothing else meanwhile, since some budgets are wall time.
#
#   scripts/reproduce.sh $DATA runs french starter finetune
#
# Each row leaves its model in OUT/ROW and its scores in OUT/ROW.TEST.json.
set -euo pipefail
data=${1:?name the data folder} out=${2:?name a folder for the results}
shift 2
en_fr=(--source-lang en --target-lang fr)

train() { crossdec train "$@" --output "$out/$row"; }
score() { # NAME CORPUS [FLAG...]
  crossdec evaluate "${@:2}" --model "$out/$row" --json | tee "$out/$row.$1.json"
}
score_starter() {
  score news "$data/news-en-fr/test"
  score tico19 "$data/tico19/test"
  score tatoeba "$data/tatoeba-en-fr/test.tsv"
}
starter_stage() {
  local general=$data/general-en-fr
  crossdec train "$general/europarl" "$data/tatoeba-en-fr/train.tsv" \
    "$general"/{wiktionary,canada-laws,wikipedia-medical,python-docs,diabla,gnome-help,gatitos,mozilla-www,pud} \
    "${en_fr[@]}" --valid "$data/news-en-fr/valid" --weights 1,4,3,1.5,4,1.5,4,3,3,4,6 \
    --learning-rate 0.0025 --dropout 0 --batch-tokens 3072 --max-length 100 --threads 1 --license cc-by-sa-4.0 "$@"
}
finetune() {
  train "$data/tico19/train" --valid "$data/tico19/valid" --from starter --minutes 5 "$@"
  score tico19 "$data/tico19/test"
  score news "$data/news-en-fr/valid"
}

for row in "$@"; do
  case $row in
    french)
      train "$data/multi30k/raw/train" "${en_fr[@]}" --max-steps 500
      score fr "$data/multi30k/raw/test2016"
      ;;
    starter)
      # The first stage holds the peak rate, and the second lets it fall to zero.
      starter_stage --d-model 256 --ffn-dim 768 --heads 4 --encoder-layers 4 --decoder-layers 2 --vocab-size 8000 \
        --max-steps 1000 --decay-share 0.001 --augment off --no-select --output "$out/starter-first-stage"
      starter_stage --from "$out/starter-first-stage" --valid "$data/tatoeba-en-fr/valid.tsv" --retain 0 --seed 1 \
        --final-weights 1,6,2,0.5,6,0.5,6,2,3,3,12 --final-share 0.3 --warmup-steps 10 --decay-share 1 \
        --minutes 57 --save-steps 200 --shortlist --output "$out/$row"
      score_starter
      ;;
    starter-tatoeba)
      train "$data/tatoeba-en-fr/train.tsv" --valid "$data/tatoeba-en-fr/valid.tsv" "${en_fr[@]}" \
        --d-model 192 --ffn-dim 512 --encoder-layers 4 --decoder-layers 3 --vocab-size 8000 --dropout 0.1 \
        --max-steps 6000 --license cc-by-2.0
      score_starter
      ;;
    finetune) finetune ;;
    plain-finetune) finetune --retain 0 ;;
    numbers)
      numbers=$out/numbers-data columns=(--source-column number --target-column words)
      python "$(dirname "$0")/spell_numbers.py" "$numbers"
      train "$numbers/train.tsv" --valid "$numbers/valid.tsv" --task text2text "${columns[@]}" --minutes 1.5
      score test "$numbers/test.tsv" "${columns[@]}"
      ;;
    *) echo "There is no row $row." >&2 && exit 2 ;;
  esac
done

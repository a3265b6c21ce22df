#!/usr/bin/env bash
# Train and score the models of docs/benchmarks.md. Run nothing else meanwhile: most budgets are wall time.
#
#   scripts/reproduce.sh $DATA runs multi30k fast tico19 finetune lora numbers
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
score_both_domains() {
  score tatoeba "$data/tatoeba-en-fr/test.tsv"
  score tico19 "$data/tico19/test"
}
multi30k() { train "$data/multi30k/raw/train" "$@"; }
finetune() {
  train "$data/tico19/train" --valid "$data/tico19/valid" --from starter --minutes 1.5 "$@"
  score_both_domains
}

for row in "$@"; do
  case $row in
    multi30k) multi30k "${en_fr[@]}" --minutes 3; score fr "$data/multi30k/raw/test2016" ;;
    fast) multi30k "${en_fr[@]}" --minutes 3 --preset fast; score fr "$data/multi30k/raw/test2016" ;;
    french) multi30k "${en_fr[@]}" --max-steps 500; score fr "$data/multi30k/raw/test2016" ;;
    german) multi30k --source-lang en --target-lang de --max-steps 500; score de "$data/multi30k/raw/test2016" ;;
    multilingual)
      multi30k --pairs en-fr,en-de --max-steps 1000
      for language in fr de; do score "$language" "$data/multi30k/raw/test2016" --target-lang "$language"; done
      ;;
    tatoeba)
      train "$data/tatoeba-en-fr/train.tsv" --valid "$data/tatoeba-en-fr/valid.tsv" "${en_fr[@]}" --minutes 3
      score_both_domains
      ;;
    starter)
      train "$data/tatoeba-en-fr/train.tsv" --valid "$data/tatoeba-en-fr/valid.tsv" "${en_fr[@]}" \
        --d-model 192 --ffn-dim 512 --encoder-layers 4 --decoder-layers 3 --vocab-size 8000 --dropout 0.1 \
        --max-steps 6000 --license cc-by-2.0
      score_both_domains
      score ntrex "$data/ntrex/news"
      ;;
    tico19)
      train "$data/tico19/train" --valid "$data/tico19/valid" "${en_fr[@]}" --minutes 1.5
      score_both_domains
      ;;
    finetune) finetune ;;
    lora) finetune --lora ;;
    numbers)
      numbers=$out/numbers-data columns=(--source-column number --target-column words)
      python "$(dirname "$0")/spell_numbers.py" "$numbers"
      train "$numbers/train.tsv" --valid "$numbers/valid.tsv" --task text2text "${columns[@]}" --minutes 1.5
      score test "$numbers/test.tsv" "${columns[@]}"
      ;;
    *) echo "There is no row $row." >&2 && exit 2 ;;
  esac
done

#!/usr/bin/env bash
# Train and score the models of docs/benchmarks.md. Run nothing else meanwhile: the budgets are wall time.
#
#   scripts/reproduce.sh $DATA runs multi30k tatoeba longer finetune lora numbers chinese
#
# Each row leaves its model in OUT/ROW and its scores in OUT/ROW.TEST.json. longer starts from tatoeba,
# and finetune and lora from longer.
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
finetune() {
  train "$data/tico19/train" --valid "$data/tico19/valid" --from "$out/longer" --minutes 5 "$@"
  score_both_domains
}

for row in "$@"; do
  case $row in
    multi30k)
      train "$data/multi30k/raw/train" "${en_fr[@]}" --minutes 10
      score test2016 "$data/multi30k/raw/test2016"
      ;;
    fast)
      train "$data/multi30k/raw/train" "${en_fr[@]}" --minutes 10 --preset fast
      score test2016 "$data/multi30k/raw/test2016"
      ;;
    tatoeba)
      train "$data/tatoeba-en-fr/train.tsv" --valid "$data/tatoeba-en-fr/valid.tsv" "${en_fr[@]}" --minutes 10
      score_both_domains
      ;;
    longer)
      train "$data/tatoeba-en-fr/train.tsv" --valid "$data/tatoeba-en-fr/valid.tsv" --from "$out/tatoeba" \
        --max-steps 700 --batch-tokens 2048
      score_both_domains
      ;;
    finetune) finetune ;;
    lora) finetune --lora ;;
    numbers)
      numbers=$out/numbers-data columns=(--source-column number --target-column words)
      python "$(dirname "$0")/spell_numbers.py" "$numbers"
      train "$numbers/train.tsv" --valid "$numbers/valid.tsv" --task text2text "${columns[@]}" --minutes 5
      score test "$numbers/test.tsv" "${columns[@]}"
      ;;
    chinese)
      # The corpus comes whole, so every 26th line is the test set.
      mkdir -p "$out/chinese-data"
      awk -v folder="$out/chinese-data" '{ print > (folder (NR % 26 ? "/train.tsv" : "/test.tsv")) }' \
        "$data/tatoeba-en-zh/cmn.txt"
      train "$out/chinese-data/train.tsv" --source-lang en --target-lang zh --minutes 3
      score test "$out/chinese-data/test.tsv"
      ;;
    *) echo "There is no row $row." >&2 && exit 2 ;;
  esac
done

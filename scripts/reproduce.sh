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
    "${en_fr[@]}" --dropout 0 --max-length 100 --threads 1 --license cc-by-sa-4.0 "$@"
}
every() { # N PREFIX CORPUS... writes every Nth pair of the aligned files, from the first
  local language corpus
  for language in en fr; do
    for corpus in "${@:3}"; do gzip -dcf "$corpus.$language"*; done | sed -n "1~$1p" > "$2.$language"
  done
}
sample_general() {
  local sources=("$data"/general-en-fr/*.en.gz)
  every 25 "$out/general" "${sources[@]%.en.gz}"
}
multi30k() { # FLAG...
  local tok=$data/multi30k/tok
  train "$tok/train" --valid "$tok/valid" --source-lang en --target-lang de --minutes 15 "$@"
  score valid "$tok/valid" --beams 5 --tokenize none
  score test "$tok/test2016" --beams 5 --tokenize none
}

mkdir -p "$out"
for row in "$@"; do
  case $row in
    french)
      train "$data/multi30k/raw/train" "${en_fr[@]}" --max-steps 500
      score fr "$data/multi30k/raw/test2016"
      ;;
    starter)
      # The first stage holds the peak rate, the second lets it fall to zero, and each later one does both again.
      every 4 "$out/news-quarter" "$data/news-en-fr/valid"
      sed -n 1~3p "$data/tatoeba-en-fr/valid.tsv" > "$out/tatoeba-third.tsv"
      news=(--valid "$data/news-en-fr/valid") tatoeba=(--valid "$data/tatoeba-en-fr/valid.tsv")
      thinned=(--valid "$out/news-quarter" --valid "$out/tatoeba-third.tsv")
      early=(--weights 1,4,3,1.5,4,1.5,4,3,3,4,6 --learning-rate 0.0025 --batch-tokens 3072)
      tuned=(--retain 0 --save-steps 300 --shortlist)
      late=("${tuned[@]}" --weights 1,3,3,1,3,1,4,2,3,3,4 --final-weights 1,5,4,0.5,5,0.5,6,2,4,3,8
        --final-share 0.25 --augment title=0.06 --warmup-steps 40 --batch-tokens 6144)
      starter_stage "${news[@]}" "${early[@]}" --d-model 256 --ffn-dim 768 --heads 4 --encoder-layers 4 \
        --decoder-layers 2 --vocab-size 8000 --max-steps 1000 --decay-share 0.001 --augment off --no-select \
        --output "$out/starter-1"
      starter_stage "${news[@]}" "${tatoeba[@]}" "${early[@]}" "${tuned[@]}" --from "$out/starter-1" --seed 1 \
        --final-weights 1,6,2,0.5,6,0.5,6,2,3,3,12 --final-share 0.3 --warmup-steps 10 --decay-share 1 \
        --minutes 57 --output "$out/starter-2"
      starter_stage "${news[@]}" "${tatoeba[@]}" "${late[@]}" --from "$out/starter-2" --seed 2 \
        --learning-rate 0.002 --minutes 122 --output "$out/starter-3"
      starter_stage "${thinned[@]}" "${late[@]}" --from "$out/starter-3" --seed 3 \
        --learning-rate 0.0016 --minutes 127 --output "$out/$row"
      score_starter
      ;;
    starter-tatoeba)
      train "$data/tatoeba-en-fr/train.tsv" --valid "$data/tatoeba-en-fr/valid.tsv" "${en_fr[@]}" \
        --d-model 192 --ffn-dim 512 --encoder-layers 4 --decoder-layers 3 --vocab-size 8000 --dropout 0.1 \
        --max-steps 6000 --license cc-by-2.0
      score_starter
      ;;
    finetune)
      train "$data/tico19/train" --valid "$data/tico19/valid" --from starter --minutes 5
      score_starter
      ;;
    multi30k) multi30k ;;
    multi30k-float32) multi30k --dtype float32 ;;
    guarani)
      train "$data/guarani-es-gn/train" --valid "$data/guarani-es-gn/valid" --source-lang es --target-lang gn \
        --from starter --minutes 30
      score valid "$data/guarani-es-gn/valid"
      score test "$data/guarani-es-gn/test"
      ;;
    t5-en-fr)
      sample_general
      crossdec convert google-t5/t5-small "$out/$row" "${en_fr[@]}" --shortlist "$out/general"
      ;;
    numbers)
      numbers=$out/numbers-data columns=(--source-column number --target-column words)
      python "$(dirname "$0")/spell_numbers.py" "$numbers"
      train "$numbers/train.tsv" --valid "$numbers/valid.tsv" --task text2text "${columns[@]}" --minutes 1.5
      score test "$numbers/test.tsv" "${columns[@]}"
      ;;
    *) echo "There is no row $row." >&2 && exit 2 ;;
  esac
done

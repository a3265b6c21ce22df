"""Write train.tsv, valid.tsv and test.tsv that pair numbers up to a million with their English words.

python scripts/spell_numbers.py numbers
"""

import argparse
import random
from pathlib import Path

SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen"
)
TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
SIZES = {"test": 2000, "valid": 500, "train": 100_000}


def spell(number: int) -> str:
    for size, name in ((1_000_000, "million"), (1000, "thousand"), (100, "hundred")):
        if number >= size:
            count, rest = divmod(number, size)
            return f"{spell(count)} {name}" + (f" {spell(rest)}" if rest else "")
    if number < 20:
        return SMALL.split()[number]
    tens, rest = divmod(number, 10)
    return TENS.split()[tens - 2] + (f"-{spell(rest)}" if rest else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)

    # Draw the length first, or nine numbers in ten would have six digits.
    rng = random.Random(0)
    drawn: dict[int, None] = {}
    while len(drawn) < sum(SIZES.values()):
        drawn[rng.randint(0, 10 ** rng.randint(3, 6))] = None
    numbers = rng.sample(list(drawn), len(drawn))
    for name, size in SIZES.items():
        chosen, numbers = numbers[:size], numbers[size:]
        lines = "".join(f"{number}\t{spell(number)}\n" for number in chosen)
        (folder / f"{name}.tsv").write_text(f"number\twords\n{lines}", encoding="utf-8")


if __name__ == "__main__":
    main()

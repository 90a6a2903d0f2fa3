"""How well decontamination and near-duplicate removal find what was planted in real files.

python benchmarks/suites/mixing_quality.py FOLDER

FOLDER holds gsm8k_train.jsonl, gsm8k_test.jsonl and alpaca_en_demo.json.
"""

import itertools
import json
import random
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

import tokenloom

TOKENIZER = "openai-community/gpt2"
THRESHOLD = 0.8
REWORDINGS = {
    "verbatim": lambda text: text,
    "case and spacing": lambda text: text.swapcase().replace(" ", " \n  "),
    "punctuation removed": lambda text: re.sub(r"[^\w\s]", "", text),
    "in a template": lambda text: f"[INST]Solve this:{text}[/INST]",
}
EDIT_RATES = (0.0, 0.01, 0.02, 0.03, 0.05, 0.1, 0.2)


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text("utf-8").split("\n") if line]


def planted_questions(folder, every=1):
    """The training records with test questions among them, and the rewording at each such line."""
    labelled = [(record, None) for record in read_jsonl(folder / "gsm8k_train.jsonl")]
    for item in read_jsonl(folder / "gsm8k_test.jsonl")[::every]:
        for name, rewording in REWORDINGS.items():
            labelled.append(({"question": rewording(item["question"]), "answer": "No idea."}, name))
    random.Random(0).shuffle(labelled)
    plants = {line: name for line, (_, name) in enumerate(labelled, start=1) if name}
    return [record for record, _ in labelled], plants


def planted_edits(folder):
    """Distinct originals, and then a copy of each in which some words are replaced."""
    alpaca = json.loads((folder / "alpaca_en_demo.json").read_text("utf-8"))
    texts = [f"{r['instruction']} {r['input']} {r['output']}" for r in alpaca]
    texts += [f"{r['question']} {r['answer']}" for r in read_jsonl(folder / "gsm8k_train.jsonl")]
    originals = list(dict.fromkeys(texts))
    rng, vocabulary = random.Random(0), " ".join(originals).split()
    copies = []
    for number, text in enumerate(originals):
        rate = EDIT_RATES[number % len(EDIT_RATES)]
        words = [rng.choice(vocabulary) if rng.random() < rate else word for word in text.split()]
        copies.append(" ".join(words))
    return originals + copies


def jaccard(*texts):
    """Exact, over word triples, and independent of tokenloom's own reading of words."""
    words = [re.findall(r"[^\W_]+", text.casefold()) for text in texts]
    a, b = (set(zip(each, each[1:], each[2:], strict=False)) for each in words)
    return len(a & b) / (len(a | b) or 1)


def rejects_of(records, **options):
    """By line: the line that it matched."""
    with tempfile.TemporaryDirectory() as folder:
        file, output = Path(folder, "input.jsonl"), Path(folder, "output")
        file.write_text("".join(json.dumps(record) + "\n" for record in records))
        tokenloom.run(file, tokenizer=TOKENIZER, output=output, **options)
        rejects = [reject for path in output.glob("rejects/*") for reject in read_jsonl(path)]
    return {r["line"]: int(re.search(r"line (\d+)\.$", r["detail"])[1]) for r in rejects}


def report_decontamination(folder):
    records, plants = planted_questions(folder)
    items = read_jsonl(folder / "gsm8k_test.jsonl")
    gone = rejects_of(records, decontaminate=folder / "gsm8k_test.jsonl")
    caught = Counter(plants[line] for line in gone if line in plants)
    for name, count in Counter(plants.values()).items():
        print(f"{name}: {caught[name]:,} of {count:,} caught")
    others = [line for line in gone if line not in plants]
    print(f"others left out: {len(others):,} of {len(records) - len(plants):,}")
    for line in others:
        print(f"\n  train: {records[line - 1]}\n  test:  {items[gone[line] - 1]}")


def report_near_duplicates(folder):
    texts = planted_edits(folder)
    half = len(texts) // 2
    gone = rejects_of([{"text": text} for text in texts], near_dedup=THRESHOLD)
    matched = [jaccard(texts[line - 1], texts[first - 1]) for line, first in gone.items()]
    planted = {half + n + 1: jaccard(texts[n], texts[half + n]) for n in range(half)}
    near = [line for line in planted if planted[line] >= THRESHOLD]
    print(f"\n{half:,} originals and as many copies; {len(gone):,} left out at {THRESHOLD}")
    print(f"precision: {sum(value >= THRESHOLD for value in matched) / len(matched):.1%}")
    print(f"recall: {sum(line in gone for line in near) / len(near):.1%} of {len(near):,}")
    print(f"least similar match: {min(matched):.2f}")
    print(f"originals left out: {sum(line <= half for line in gone):,}")
    bounds = (0, 0.7, 0.75, 0.8, 0.85, 0.9, 1.01)
    for low, high in itertools.pairwise(bounds):
        lines = [line for line in planted if low <= planted[line] < high]
        share = sum(line in gone for line in lines) / len(lines)
        print(f"copies from {low:.2f}: {share:.1%} of {len(lines):,} left out")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    report_decontamination(Path(sys.argv[1]))
    report_near_duplicates(Path(sys.argv[1]))

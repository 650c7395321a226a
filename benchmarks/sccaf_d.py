"""`--method sccaf-d` on the real blood cases: the command's time, and its accuracy beside the authors' code."""

import json
import runpy
import tempfile
from pathlib import Path

import measure
import pandas as pd

from cellfrac.api.deconvolve import deconvolve
from cellfrac.api.reference import load_reference

CASES = ["blood_finotello", "blood_hoek", "blood_newman2019", "blood_sdy420"]


def time_command(case: Path, references: list[Path]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        words = ["deconvolve", case / "mixtures.tsv.gz", "--units", "tpm", "--method", "sccaf-d"]
        words += [word for path in references for word in ("-r", path)]
        words += ["--label-key", "broad_type", "-o", f"{scratch}/fractions.tsv"]
        print(f"{case.name}: {measure.command(*words)} (the authors' code: 250 s CPU)")


def main() -> None:
    parser = measure.parser(__doc__)
    parser.add_argument("--seeds", type=int, default=1, help="how many seeds to score, from the default one up")
    options = parser.parse_args()
    folder = options.data / "benchmark"
    score = runpy.run_path(str(folder / "score.py"))["score"]
    cases = {name: json.loads((folder / name / "case.json").read_text()) for name in CASES}
    references = [folder / CASES[0] / path for path in cases[CASES[0]]["reference"]]
    time_command(folder / CASES[0], references)

    rows = []
    for seed in range(options.seeds):
        reference = load_reference(references, label_key="broad_type", optimise=True, seed=seed)
        for name, case in cases.items():
            mixtures = folder / name / case["mixtures"]
            result = deconvolve(mixtures, reference=reference, method="sccaf-d", units=case["units"], seed=seed)
            rows.append({"case": name, "run": f"seed {seed}", **score(folder / name, result.fractions)})
    peers = pd.read_csv(folder / "peers.tsv", sep="\t").query("method == 'sccafd'").assign(run="authors' code")
    table = pd.concat([pd.DataFrame(rows), peers])
    for figure in ("pooled_r", "rmse"):
        print(f"\n{figure}\n{table.pivot(index='run', columns='case', values=figure).round(3).to_string()}")


if __name__ == "__main__":
    main()

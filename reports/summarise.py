"""Put one sweep's tables into results.csv, which has a row for each method whose claim it tested."""

import argparse
from pathlib import Path
from typing import Any

import pandas as pd

from workbench.analysis.claims import NOT_TESTED
from workbench.methods.catalog import catalog

SUMMARY = Path(__file__).with_name("results.csv")
# A row that repeats a method for a set number of steps, since a token budget gives it too few.
BY_STEPS = "_by_steps"
_ENDS = ("difference", "difference_low", "difference_high")
_OF_A_CLAIM = ("setting", "metric", "direction", "baseline", "outcome", *_ENDS, "margin", "seeds", "step")


def read_tables(folder: Path) -> dict[str, pd.DataFrame]:
    return {path.stem: pd.read_csv(path) for path in folder.glob("*.csv")}


def summary_of(sweep: str, folder: Path) -> pd.DataFrame:
    tables = read_tables(folder)
    claims = tables["claims"].assign(name=tables["claims"].method.str.removesuffix(BY_STEPS))
    claims = claims[claims.name.isin(catalog()) & (claims.outcome != NOT_TESTED)]
    # Of a method that is in several sections, the first is its own, and the others have it as a baseline.
    chosen = claims.sort_values("method", key=lambda label: ~label.str.endswith(BY_STEPS), kind="stable")
    return pd.DataFrame(
        {"method": claim["name"], "sweep": sweep, "row": claim["method"], "against": claim["against"]}
        | {name: claim[name] for name in (*_OF_A_CLAIM, "seeds_needed")}
        | against_grpo(claim["name"], claim["section"], tables)
        | provenance(claim["method"], claim["section"], tables)
        | {"baseline_rate": _rate(claim["against"], claim["section"], tables)}
        for claim in chosen.drop_duplicates("name").sort_index().to_dict("records")
    )


def against_grpo(method: str, section: int, tables: dict[str, pd.DataFrame]) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    for prefix, table, metric in (
        ("pass@1", "results", "pass@1"),
        ("greedy", "results", "greedy"),
        ("equal_steps", "equal_steps", "pass@1"),
    ):
        for row in _rows(tables, table, method, section):
            if (row["metric"], row["baseline"]) == (metric, "grpo"):
                names = ("step" if "step" in row else "mean", *_ENDS, "verdict")
                columns |= {f"{prefix} {name}": row[name] for name in names}
    return columns


def provenance(label: str, section: int, tables: dict[str, pd.DataFrame]) -> dict[str, Any]:
    seeds = pd.DataFrame(_rows(tables, "seeds", label, section))
    facts = {name: seeds[name].mean() for name in ("steps", "tokens") if name in seeds}
    facts |= _tuning(label, tables)
    if label.endswith(BY_STEPS):
        facts["tuned_at_equal_tokens"] = _tuning(label.removesuffix(BY_STEPS), tables).get("tuned")
    return facts | {
        "commit": " ".join(seeds.commit.dropna().astype(str).unique()) if "commit" in seeds else ""
    }


def _rate(label: str, section: int, tables: dict[str, pd.DataFrame]) -> float | None:
    return next((row.get("learning_rate") for row in _rows(tables, "seeds", label, section)), None)


def _tuning(label: str, tables: dict[str, pd.DataFrame]) -> dict[str, Any]:
    tuning = tables.get("tuning")
    if tuning is None or (own := tuning[tuning.method.str.partition(" [")[0] == label]).empty:
        return {}
    own = own[own.method == own.method.iloc[0]]
    (best,) = own[own.chosen].itertuples()
    return {"tuned": best.tried, "points_tried": len(own), "at_edge": best.at_edge}


def _rows(tables: dict[str, pd.DataFrame], name: str, method: str, section: int) -> list[dict[str, Any]]:
    if (table := tables.get(name)) is None:
        return []
    return list(table[(table.method == method) & (table.section == section)].to_dict("records"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep", help="the name of a file here, without .yaml")
    parser.add_argument("tables", type=Path, help="the folder that its --tables named")
    parser.add_argument("--into", type=Path, default=SUMMARY, help="another file than results.csv")
    options = parser.parse_args()
    parts = [summary_of(options.sweep, options.tables)]
    if options.into.exists():
        parts.insert(0, pd.read_csv(options.into, dtype={"commit": str}).query("sweep != @options.sweep"))
    pd.concat(parts).to_csv(options.into, index=False, float_format="%.5g")


if __name__ == "__main__":
    main()

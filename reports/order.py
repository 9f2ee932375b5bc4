"""Put the tables of order_small.yaml into order.csv, which has a row for each of its methods."""

import argparse
from pathlib import Path

import pandas as pd
from summarise import against_grpo, provenance, read_tables

ORDER = Path(__file__).with_name("order.csv")


def order_of(folder: Path) -> pd.DataFrame:
    tables = read_tables(folder)
    seeds = tables["seeds"].query("method != 'untrained'").groupby(["method", "section"], sort=False).size()
    return pd.DataFrame(
        {"method": method, "seeds": count}
        | against_grpo(method, section, tables)
        | provenance(method, section, tables)
        for (method, section), count in seeds.items()
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, help="the folder that its --tables named")
    order_of(parser.parse_args().tables).to_csv(ORDER, index=False, float_format="%.5g")

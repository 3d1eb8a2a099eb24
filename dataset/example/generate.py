"""Generate the tutorial's synthetic order log, and the following day's, in this directory."""

from pathlib import Path

import numpy as np
import pandas as pd

OUTPUT_DIRECTORY = Path(__file__).parent
FIRST_DAY, DAY_COUNT, CUSTOMER_COUNT = pd.Timestamp("2024-01-01"), 182, 250
NEW_PRODUCT = ("073", "Spring harvest from Japan", "green", "Japan", "grassy|marine")

rng = np.random.default_rng(0)
products = pd.read_csv(OUTPUT_DIRECTORY / "products.csv", dtype=str)
demand, peak_days = rng.lognormal(0, 0.6, len(products)), rng.uniform(0, DAY_COUNT + 30, len(products))
rows = []
for customer in range(1, CUSTOMER_COUNT + 1):
    favourite = products.iloc[rng.integers(len(products))]
    matches = {column: (products[column] == favourite[column]).to_numpy() for column in ("kind", "origin")}
    preference, is_purchased = (
        demand * (1 + 15 * matches["kind"]) * (1 + 3 * matches["origin"]),
        np.zeros(len(products)),
    )
    for day in np.sort(rng.integers(DAY_COUNT + 1, size=rng.integers(2, 9))):
        weights = preference * (1 + 3 * np.exp(-(((day - peak_days) / 20) ** 2))) * (1 + 2 * is_purchased)
        timestamp = FIRST_DAY + pd.Timedelta(days=day, minutes=rng.integers(8 * 60, 22 * 60))
        for product in rng.choice(
            len(products), rng.integers(1, 4), replace=False, p=weights / weights.sum()
        ):
            is_purchased[product] = 1
            rows.append((timestamp, f"c{customer}", products["product_id"][product], rng.integers(1, 4)))
            if rng.random() < 0.02:  # a return
                rows.append((timestamp + pd.Timedelta(days=5), *rows[-1][1:3], -rows[-1][3]))

last_day = FIRST_DAY + pd.Timedelta(days=DAY_COUNT)
rows += [(last_day + pd.Timedelta(hours=9), "c251", product, 1) for product in ("001", NEW_PRODUCT[0])]
log = pd.DataFrame(rows, columns=["ordered_at", "customer_id", "product_id", "quantity"])
log = log.sort_values("ordered_at", kind="stable")
day = log["ordered_at"].dt.normalize()
for name, mask in (("orders", day < last_day), ("orders-next-day", day == last_day)):
    log[mask].to_csv(OUTPUT_DIRECTORY / f"{name}.csv", index=False, date_format="%Y-%m-%d %H:%M")
pd.DataFrame([NEW_PRODUCT], columns=products.columns).to_csv(
    OUTPUT_DIRECTORY / "products-next-day.csv", index=False
)

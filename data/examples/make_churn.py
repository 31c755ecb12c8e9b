"""Generates churn.csv: 1,500 synthetic subscribers. Run it from this directory."""

import numpy as np
import pandas as pd

N_ROWS = 1500


def generate_churn() -> pd.DataFrame:
    random = np.random.RandomState(0)  # Its stream is frozen, unlike default_rng's.
    plan = random.choice(["basic", "plus", "family"], N_ROWS, p=[0.5, 0.3, 0.2])
    region = random.choice(["EU", "NA", "APAC", "LATAM"], N_ROWS)
    age = random.randint(18, 80, N_ROWS)
    months = random.geometric(1 / 24, N_ROWS)
    fee = pd.Series(plan).map({"basic": 9, "plus": 16, "family": 24}) + random.gamma(2, 2, N_ROWS)
    calls = random.poisson(1.5, N_ROWS)
    # Complaints matter most in the first year: an interaction that a linear model misses.
    risk = -2.2 + 1.3 * calls * (months < 12) + 0.09 * (fee - 15) + 1.5 * (age < 30)
    risk += 1.2 * ((plan == "basic") & (region == "NA"))
    leaves = random.logistic(0, 0.6, N_ROWS) < risk
    return pd.DataFrame(
        {
            "age": pd.Series(age, dtype="Int64").mask(random.rand(N_ROWS) < 0.06),
            "region": pd.Series(region).mask(random.rand(N_ROWS) < 0.03),
            "plan": plan,
            "months": months,
            "monthly_fee": fee.round(2),
            "support_calls": calls,
            "churned": np.where(leaves, "yes", "no"),
        }
    )


if __name__ == "__main__":
    generate_churn().to_csv("churn.csv", index=False, lineterminator="\n")

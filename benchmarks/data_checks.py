"""False-alarm and detection rates of the data checks, on generated tables with known faults."""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.datasets import load_iris, make_blobs

from benchmarks.harness import create_parser, publish_tables
from bvdask.datasets import from_memory
from bvdask.diagnosis.checks import run_checks

METHOD = """
Each case is a generator of tables of about 1,000 rows, run with seeds {first} to {last}. The
thresholds were chosen on seeds below 1000. A false alarm is a failure of a check whose fault the
table does not have. The third table has faults of graded strength, and the last has CPU times.
"""
ROW_COUNT = 900


def generate_clean(rng, row_count=ROW_COUNT):
    X = pd.DataFrame(rng.normal(size=(row_count, 4)), columns=list("abcd"))
    return X, (X.a + X.b + rng.normal(size=row_count) > 0).to_numpy(int)


def generate_regression(rng, row_count=ROW_COUNT):
    X, _ = generate_clean(rng, row_count)
    return X, (X.a + X.b + rng.normal(size=row_count)).to_numpy()


def generate_random_labels(rng, row_count=ROW_COUNT):
    return generate_clean(rng, row_count)[0], rng.integers(2, size=row_count)


def generate_discrete(rng, row_count=ROW_COUNT):
    """Skewed, dependent columns, as in connect-4: about half of the rows repeat by chance."""
    X = (rng.random((row_count, 12)) < 0.25).cumsum(axis=1) % 3
    return pd.DataFrame(np.array(list("bxo"))[X]).add_prefix("cell"), (X[:, 3] + X[:, 9]) % 2


def generate_factorial(rng):
    """Every combination once, as in nursery."""
    X = np.indices((3, 5, 4, 4, 3)).reshape(5, -1).T
    return X, (X[:, 0] + X[:, 1] > X[:, 2] + 1).astype(int)


def generate_text(rng, row_count=ROW_COUNT):
    y = rng.integers(2, size=row_count)
    words = rng.integers(200, size=(row_count, 8)) + 50 * y[:, None]
    return pd.DataFrame({"text": [" ".join(f"w{word}" for word in row) for row in words]}), y


def generate_sparse(rng, row_count=ROW_COUNT):
    X = scipy.sparse.random_array((row_count, 200), density=0.05, format="csr", rng=rng)
    return X, rng.integers(2, size=row_count)


def select_rows(table, rows):
    X, y = table
    return X.iloc[rows].reset_index(drop=True) if hasattr(X, "iloc") else X[rows], y[rows]


def repeat_rows(rng, generate=generate_random_labels, copies=3):
    count = ROW_COUNT // copies
    return select_rows(generate(rng, count), rng.permutation(count * copies) % count)


def resample_rows(rng, generate=generate_clean):
    return select_rows(generate(rng), rng.integers(ROW_COUNT, size=ROW_COUNT))


def add_column(table, **columns):
    return table[0].assign(**columns), table[1]


def generate_patients(rng, name="patient_id", dtype=int, is_regression=False, row_count=ROW_COUNT):
    count = row_count // 5
    patients = rng.permutation(row_count) % count
    y = rng.normal(size=count) if is_regression else rng.integers(2, size=count)
    X = generate_clean(rng, row_count)[0]
    values = patients if dtype is int else [f"P{patient}" for patient in patients]
    return X.assign(**{name: values}), y[patients]


def generate_category(rng, value_count=30):
    X, _ = generate_clean(rng)
    codes = rng.integers(value_count, size=ROW_COUNT)
    y = X.a + rng.normal(size=value_count)[codes] + rng.normal(size=ROW_COUNT) > 0
    return X.assign(region=[f"R{code}" for code in codes]), y.to_numpy(int)


def generate_integer_measurement(rng):
    X, y = generate_regression(rng)
    area = rng.integers(200, size=ROW_COUNT)
    return X.assign(area=area), y + area / 30


def generate_sorted(rng, generate=generate_random_labels):
    table = generate(rng)
    return add_column(select_rows(table, np.argsort(table[1])), serial=np.arange(ROW_COUNT) + 500)


def generate_leak(rng, encode, generate=generate_clean):
    X, y = generate(rng)
    return X.assign(leak=encode(y)), y


def generate_sparse_leak(rng):
    X, y = generate_sparse(rng)
    return scipy.sparse.hstack([X, y[:, None]], "csr"), y


def generate_dated(rng, rotation, is_regression=False, row_count=1500):
    X, _ = generate_clean(rng, row_count)
    angle = np.linspace(0, rotation, row_count)
    y = (X.a * np.cos(angle) + X.b * np.sin(angle) + 0.3 * rng.normal(size=row_count)).to_numpy()
    X["date"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(row_count) // 2, "D")
    return X, y if is_regression else (y > 0).astype(int)


def generate_rare(rng, count):
    return generate_clean(rng)[0], (rng.permutation(ROW_COUNT) < count).astype(int)


def generate_iris_leak(rng):
    X, y = load_iris(return_X_y=True, as_frame=True)
    return X.assign(leak=y.map({0: "z", 1: "x", 2: "y"})), y.to_numpy()


def mask_values(rng, table, fraction=0.2, columns=None):
    X, y = table
    masked = X[columns or X.columns]
    return X.assign(**masked.mask(rng.random(masked.shape) < fraction)), y


def convert_column(table, name, convert):
    return add_column(table, **{name: convert(table[0][name])})


def convert_to_array(table):
    return table[0].to_numpy(float), table[1]


def convert_to_seconds(dates):
    return dates.dt.as_unit("s").astype("int64")


def sort_by_feature(rng, weight, is_regression=False):
    X, _ = generate_clean(rng)
    y = (X.a + weight * X.b + 0.3 * rng.normal(size=ROW_COUNT)).to_numpy()
    return select_rows((X, y if is_regression else (y > 0).astype(int)), np.argsort(X.b))


def generate_zip_codes(rng, name, effect):
    X, y = generate_regression(rng)
    codes = rng.integers(180, size=ROW_COUNT)
    zip_codes = rng.choice(np.arange(10_000, 99_999), 180, replace=False)
    return X.assign(**{name: zip_codes[codes]}), y + effect * rng.normal(size=180)[codes]


def generate_birth_dates(rng):
    X, y = generate_regression(rng)
    days = rng.integers(20_000, size=ROW_COUNT)
    return X.assign(birth_date=pd.to_datetime(days, unit="D")), y + days / 3_000


def generate_empty_rows(rng):
    X, y = generate_clean(rng)
    is_empty = rng.random(ROW_COUNT) < 0.15
    X[is_empty] = 0
    return X, np.where(is_empty, 0, y)


def generate_wide(rng, positive_count):
    return rng.normal(size=(60, 500)), (rng.permutation(60) < positive_count).astype(int)


def generate_balanced_text(rng):
    return generate_text(rng)[0], np.arange(ROW_COUNT) % 20


def generate_oversampled(rng):
    X, y = generate_rare(rng, 60)
    return select_rows((X, y), np.r_[np.arange(ROW_COUNT), rng.choice(np.flatnonzero(y), 780)])


def append_copies(rng, fraction):
    copies = rng.choice(ROW_COUNT, round(fraction * ROW_COUNT), replace=False)
    return select_rows(generate_clean(rng), np.r_[np.arange(ROW_COUNT), copies])


def flip_labels(rng, fraction):
    return generate_leak(rng, lambda y: y ^ (rng.random(len(y)) < fraction))


def generate_trend(rng):
    X, y = generate_dated(rng, 0, True)
    return X, y + np.linspace(0, 60, len(y))


def generate_all_faults(rng):
    X, y = generate_patients(rng, dtype=str)
    table = add_column((X, y), leak=y * 7)
    table = select_rows(table, np.argsort(y).repeat(2))
    return add_column(table, row=np.arange(2 * ROW_COUNT))


def generate_timestamps(rng, generate):
    seconds = 1_700_000_000 + rng.integers(1, 90, ROW_COUNT).cumsum()
    return add_column(generate_sorted(rng, generate), serial=seconds)


CLEAN_CASES = {
    "classification": generate_clean,
    "regression": generate_regression,
    "discrete": generate_discrete,
    "factorial": generate_factorial,
    "text": generate_text,
    "sparse": generate_sparse,
    "category": generate_category,
    "integer measurement": generate_integer_measurement,
    "unrelated identifier": lambda rng: add_column(
        generate_clean(rng), patient_id=rng.integers(180, size=ROW_COUNT)
    ),
    "unrelated counter": lambda rng: add_column(generate_clean(rng), row=np.arange(ROW_COUNT)),
    "easy with several columns": lambda rng: (
        (X := rng.normal(size=(ROW_COUNT, 4))),
        (X[:, 0] + X[:, 1] > 0).astype(int),
    ),
    "separated clusters": lambda rng: make_blobs(
        300, 6, centers=2, cluster_std=0.5, random_state=int(rng.integers(99))
    ),
    "unrelated date": lambda rng: generate_dated(rng, 0),
    "unrelated date, regression": lambda rng: generate_dated(rng, 0, True),
    "2% class": lambda rng: generate_rare(rng, 18),
    "missing values": lambda rng: mask_values(rng, generate_dated(rng, 0)),
    "rounded measurements": lambda rng: ((table := generate_clean(rng))[0].round(2), table[1]),
    "empty rows": generate_empty_rows,
    "unique string": lambda rng: add_column(
        generate_discrete(rng), key=[f"K{row}" for row in range(ROW_COUNT)]
    ),
    "shuffled unique id": lambda rng: add_column(
        generate_regression(rng), id=rng.choice(10**6, ROW_COUNT, replace=False)
    ),
    "zip codes": partial(generate_zip_codes, name="zip_code", effect=2),
    "unnamed zip codes": partial(generate_zip_codes, name="e", effect=0.4),
    "birth dates": generate_birth_dates,
    "sorted by a strong feature": partial(sort_by_feature, weight=1),
    "sorted by a weak feature": partial(sort_by_feature, weight=0.3),
    "sorted by a weak feature, regression": partial(
        sort_by_feature, weight=0.3, is_regression=True
    ),
    "text in 20 equal classes": generate_balanced_text,
    "wide": partial(generate_wide, positive_count=30),
    "wide, 10 positives": partial(generate_wide, positive_count=10),
}
FAULTY_CASES = {
    "repeated": ("duplicates", repeat_rows),
    "repeated regression": ("duplicates", lambda rng: repeat_rows(rng, generate_regression, 2)),
    "repeated text": ("duplicates", lambda rng: repeat_rows(rng, generate_text)),
    "repeated sparse": ("duplicates", lambda rng: repeat_rows(rng, generate_sparse)),
    "repeated discrete": ("duplicates", lambda rng: repeat_rows(rng, generate_discrete, 2)),
    "repeated, numbered": (
        "duplicates",
        lambda rng: add_column(repeat_rows(rng), row=np.arange(ROW_COUNT)),
    ),
    "resampled": ("duplicates", resample_rows),
    "resampled text": ("duplicates", lambda rng: resample_rows(rng, generate_text)),
    "patient": ("identifier", generate_patients),
    "unnamed integer": ("identifier", lambda rng: generate_patients(rng, "e")),
    "unnamed string": ("identifier", lambda rng: generate_patients(rng, "e", str)),
    "patient regression": ("identifier", lambda rng: generate_patients(rng, "e", int, True)),
    "sorted": ("row_counter", generate_sorted),
    "sorted regression": ("row_counter", lambda rng: generate_sorted(rng, generate_regression)),
    "copy": ("target_leak", lambda rng: generate_leak(rng, lambda y: np.array(["no", "yes"])[y])),
    "noisy copy": (
        "target_leak",
        lambda rng: generate_leak(rng, lambda y: y + rng.normal(0, 0.1, len(y))),
    ),
    "transformed": ("target_leak", lambda rng: generate_leak(rng, np.exp, generate_regression)),
    "sparse copy": ("target_leak", generate_sparse_leak),
    "copy in an easy task": ("target_leak", generate_iris_leak),
    "rotation": ("drift", lambda rng: generate_dated(rng, np.pi / 2)),
    "rotation, regression": ("drift", lambda rng: generate_dated(rng, np.pi / 2, True)),
    "oversampled class": ("duplicates", generate_oversampled),
    "repeated, missing values": (
        "duplicates",
        partial(
            repeat_rows, generate=lambda rng, count: mask_values(rng, generate_clean(rng, count))
        ),
    ),
    "repeated, unique string": (
        "duplicates",
        lambda rng: add_column(repeat_rows(rng), key=[f"K{row}" for row in range(ROW_COUNT)]),
    ),
    "float identifier": (
        "identifier",
        lambda rng: convert_column(generate_patients(rng, "e"), "e", np.sin),
    ),
    "patient, missing values": ("identifier", lambda rng: mask_values(rng, generate_patients(rng))),
    "sorted, then shuffled": (
        "row_counter",
        lambda rng: select_rows(generate_sorted(rng), rng.permutation(ROW_COUNT)),
    ),
    "sorted, timestamps": ("target_leak", partial(generate_timestamps, generate=generate_clean)),
    "sorted regression, timestamps": (
        "target_leak",
        partial(generate_timestamps, generate=generate_regression),
    ),
    "copy, missing values": (
        "target_leak",
        lambda rng: mask_values(rng, generate_leak(rng, np.negative), 0.3),
    ),
    "copy of 150 classes": (
        "target_leak",
        lambda rng: generate_leak(
            rng,
            lambda y: y.astype(str),
            lambda rng: (generate_clean(rng)[0], rng.integers(150, size=ROW_COUNT)),
        ),
    ),
    "rounded copy": (
        "target_leak",
        lambda rng: generate_leak(rng, lambda y: y.round(1), generate_regression),
    ),
    "rotation, date strings": (
        "drift",
        lambda rng: convert_column(generate_dated(rng, np.pi / 2), "date", lambda x: x.astype(str)),
    ),
    "rotation, array": (
        "drift",
        lambda rng: convert_to_array(
            convert_column(generate_dated(rng, np.pi / 2), "date", convert_to_seconds)
        ),
    ),
    "rotation, unnamed days": (
        "drift",
        lambda rng: convert_to_array(
            convert_column(generate_dated(rng, np.pi / 2), "date", lambda x: x.rank())
        ),
    ),
    "trend": ("drift", generate_trend),
    "four faults": ("duplicates identifier row_counter target_leak", generate_all_faults),
    "4 positives": ("rare_class", lambda rng: generate_rare(rng, 4)),
}
GRADED_CASES = {
    f"{description} {strength}": (check, partial(generate, **{parameter: strength}))
    for description, check, generate, parameter, strengths in [
        ("fraction of rows copied:", "duplicates", append_copies, "fraction", (0.01, 0.03, 0.1)),
        (
            "standard deviation of a patient's effect, in units of the noise's:",
            "identifier",
            partial(generate_zip_codes, name="patient_id"),
            "effect",
            (0.5, 1, 2),
        ),
        (
            "fraction of a copy's labels flipped:",
            "target_leak",
            flip_labels,
            "fraction",
            (0.01, 0.02, 0.05),
        ),
        ("rotation in radians:", "drift", generate_dated, "rotation", (0.25, 0.5, 1)),
    ]
    for strength in strengths
}
TIMED_SHAPES = [(5_000, 20), (50_000, 20), (2_000_000, 10), (5_000, 2_000), (500, 20_000)]


def store_table(table, directory, **options):
    task = "regression" if table[1].dtype.kind == "f" else "classification"
    return from_memory(*table, destination=directory / "data", task=task, **options)


def find_failures(dataset, protocol_name="kfold", seed=0):
    return [r["check"] for r in run_checks(dataset, protocol_name, seed) if not r["passed"]]


def simulate_case(name, checks, generate, seeds):
    expected, detection_count, false_alarm_count = set(checks.split()), 0, 0
    for seed in seeds:
        with tempfile.TemporaryDirectory() as directory:
            dataset = store_table(generate(np.random.default_rng(seed)), Path(directory))
            failures = set(find_failures(dataset, seed=seed))
        detection_count += expected <= failures
        false_alarm_count += bool(failures - expected)
    detections = {"Check": checks, "Detected": detection_count} if expected else {}
    return {"Case": name, "Tables": len(seeds), **detections, "False alarms": false_alarm_count}


def add_total(rows):
    total = {key: sum(row[key] for row in rows) for key in rows[0] if key not in ("Case", "Check")}
    return [*rows, dict.fromkeys(rows[0], "") | total | {"Case": "total"}]


def measure_seconds(row_count, column_count):
    """The table has a leak and a date, so that the checks fit their models."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(row_count, column_count - 3)).astype(np.float32))
    y = rng.integers(2, size=row_count)
    dates = pd.to_datetime(np.arange(row_count), unit="m")
    X = X.add_prefix("x").assign(leak=y, date=dates, user_id=rng.permutation(row_count) // 5)
    with tempfile.TemporaryDirectory() as directory:
        dataset = store_table((X, y), Path(directory))
        start = time.process_time()
        find_failures(dataset)
        seconds = time.process_time() - start
    return {"Rows": row_count, "Columns": column_count, "CPU seconds": seconds}


def main(arguments=None):
    parser = create_parser(__doc__)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--seed-count", type=int, default=20)
    options = parser.parse_args(arguments)
    seeds = range(
        options.first_seed, options.first_seed + (1 if options.toy else options.seed_count)
    )
    clean_cases = {name: ("", generate) for name, generate in CLEAN_CASES.items()}
    clean, faulty, graded = (
        [
            simulate_case(name, *cases[name], seeds)
            for name in list(cases)[: 2 if options.toy else None]
        ]
        for cases in (clean_cases, FAULTY_CASES, GRADED_CASES)
    )
    times = [measure_seconds(*shape) for shape in ([(200, 5)] if options.toy else TIMED_SHAPES)]
    method = METHOD.format(first=seeds[0], last=seeds[-1])
    tables = add_total(clean), add_total(faulty), graded, times
    publish_tables("data_checks", "Data checks", method, *tables, toy=options.toy)


if __name__ == "__main__":
    main()

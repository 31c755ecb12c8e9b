"""Each kind of file, label and estimator through the command and the API, against a plain loop."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import dump_svmlight_file
from sklearn.tree import DecisionTreeClassifier

import bvdask
from bvdask.algorithms import resolve
from bvdask.cli import main
from tests.support import study

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(150, 3)).round(3), columns=["âge", "fee", "calls"])
CODES = np.digitize(X.sum(axis=1) + RNG.normal(size=150), [-0.5, 1.5])
TABLE = X.assign(y=np.array([2, 5, 9])[CODES])
TREE = DecisionTreeClassifier(max_depth=3, random_state=0)
TREE_SPEC = "a=sklearn.tree.DecisionTreeClassifier(max_depth=3, random_state=0)"
SIZES = [4, 64]


@pytest.fixture(autouse=True)
def _use_empty_directory(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Drawing the report costs more than these studies do.
    monkeypatch.setattr("bvdask.report.write_outputs", lambda *_, **__: None)


def run_study_command(data, *options, algorithms=(TREE_SPEC,), status=0):
    arguments = ["study", "learning_curves", "--data", data, "--out", "out", "--runs", "2"]
    arguments.append("--no-references")
    arguments += ["--sizes", *map(str, SIZES), *options, "--algorithms", *algorithms]
    assert main(arguments) == status
    (path,) = Path("out").glob("*.zarr")
    return bvdask.open_cube(path).load()


def assert_matches_plain_loop(cube, y, model=TREE, name="a", sizes=SIZES, on_codes=False):
    y, names = np.ravel(y), cube.class_name.values
    assert names[cube.label].tolist() == y.tolist()
    for size in sizes:
        for fold in range(3):
            rows = cube.bv.training_rows(run=1, fold=fold, size=size)
            is_test = cube.test_fold.sel(run=1).values == fold
            present, codes = np.unique(y[rows], return_inverse=True)
            expected = np.repeat(present, is_test.sum())
            if len(present) > 1:
                fit = clone(model).fit(X.iloc[rows], codes if on_codes else y[rows])
                expected = present[fit.predict(X[is_test])] if on_codes else fit.predict(X[is_test])
            actual = cube.prediction.sel(run=1, algorithm=name, size=size).values[is_test]
            assert_array_equal(names[actual], expected, f"{name} at {size}")


def format_csv(**options):
    return TABLE.to_csv(**{"index": False} | options)


def write_parts(_):
    TABLE[:70].to_csv("part-1.csv", index=False)
    TABLE[70:][TABLE.columns[::-1]].to_csv("part-2.csv", index=False)


ARFF = "".join(["@relation r\n", *(f"@attribute {name} real\n" for name in X)])
ARFF += "@attribute y integer\n@data\n"
FILES = {
    "excel.csv": format_csv(sep=";", decimal=",", lineterminator="\r\n").encode("cp1252"),
    "titled.csv": ("Our customers\n\n" + format_csv(index=True) + "\n\n").encode("utf-8-sig"),
    "bare.data": format_csv(header=False).replace(",", ", ").encode(),
    "weka.arff": (ARFF + format_csv(header=False)).encode(),
    "packed.tsv.gz": lambda path: TABLE.to_csv(path, sep="\t", index=False),
    "table.parquet": TABLE.to_parquet,
    "book.xlsx": TABLE.to_excel,
    "arrays.npz": lambda path: np.savez(path, X=X, y=TABLE["y"]),
    "rows.svm": lambda path: dump_svmlight_file(X, TABLE["y"], path),
    "part-*.csv": write_parts,
    "memory://end-to-end/table.csv": lambda url: TABLE.to_csv(url, index=False),
}


@pytest.mark.parametrize("name", FILES)
def test_files(name):
    if name.endswith("xlsx"):
        pytest.importorskip("openpyxl")
    FILES[name](name) if callable(FILES[name]) else Path(name).write_bytes(FILES[name])
    assert_matches_plain_loop(run_study_command(name), TABLE["y"])
    assert_matches_plain_loop(study({"a": TREE}, name, sizes=SIZES), TABLE["y"])


CONTAINERS = {
    "numpy": lambda _: X.to_numpy(),
    "scipy": lambda _: sparse.coo_array(X.to_numpy()),
    "polars": lambda polars: polars.from_pandas(X),
    "dask.array": lambda dask: dask.from_array(X.to_numpy(), chunks=(40, 2)),
    "dask.dataframe": lambda dask: dask.from_pandas(X, 3),
}


@pytest.mark.parametrize("library", CONTAINERS)
def test_containers(library):
    data = CONTAINERS[library](pytest.importorskip(library))
    assert_matches_plain_loop(study({"a": TREE}, data, CODES[:, None], sizes=SIZES), CODES)


LABELS = {
    "strings": np.array(["NA", "None", "ok"])[CODES],
    "digits": np.array(["01", "1", "10"])[CODES],
    "booleans": CODES > 0,
    "signs": np.where(CODES > 0, 1, -1),
    "sorted": np.sort(TABLE["y"]),
    "many": np.arange(150) // 3 * 7,
}


@pytest.mark.parametrize("y", LABELS.values(), ids=LABELS)
def test_labels(y):
    X.assign(y=y).to_csv("table.csv", index=False)
    assert_matches_plain_loop(run_study_command("table.csv"), y)
    assert_matches_plain_loop(study({"a": TREE}, X, y, sizes=SIZES), y)


MODELS = """
import numpy as np
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier as Tree

class LabelWeightingTree(Tree):
    def fit(self, X, y):
        return super().fit(X, y, sample_weight=np.where(y == 5, 20, 1))

class CodesOnlyTree(Tree):
    study_labels = "codes"

    def fit(self, X, y):
        if not np.bincount(y).all():
            raise ValueError("count from 0")
        return super().fit(X, y)

class Broken(Tree):
    def fit(self, X, y):
        raise ValueError("out of order")

tree = Tree(max_depth=2, random_state=0)
weighting = LabelWeightingTree(max_depth=2, random_state=0)
codes_only = CodesOnlyTree(max_depth=2, random_state=0)
pipeline = make_pipeline(make_column_transformer(("passthrough", ["âge", "calls"])), tree)
search = GridSearchCV(
    tree, {"class_weight": [None, {5: 9}]}, scoring="neg_mean_absolute_error", cv=KFold(2)
)
warm = RandomForestClassifier(2, warm_start=True, random_state=0).fit([[0], [1]], [7, 8])
"""
SPECS = {
    name: f"models.py:{name}" for name in ("weighting", "codes_only", "pipeline", "search", "warm")
}
SPECS["xgboost"] = "xgboost.XGBClassifier(n_estimators=2, n_jobs=1)"
SPECS["lightgbm"] = "lightgbm.LGBMClassifier(n_estimators=2, n_jobs=1, verbose=-1)"


@pytest.mark.parametrize("name", SPECS)
def test_estimators(name):
    if "models.py" not in SPECS[name]:
        pytest.importorskip(name)
    Path("models.py").write_text(MODELS, "utf-8")
    TABLE.to_csv("table.csv", index=False)
    model = resolve(SPECS[name]).estimator
    cubes = [
        run_study_command("table.csv", algorithms=[f"a={SPECS[name]}"]),
        study({"a": model}, X, TABLE["y"], sizes=SIZES),
    ]
    sizes = SIZES[name == "search" :]  # A plain search cannot weigh a class that is absent.
    for cube in cubes:
        assert_matches_plain_loop(
            cube, TABLE["y"], model, sizes=sizes, on_codes=name in ("codes_only", "xgboost")
        )


def test_the_command_lists_a_failure_and_finishes_the_rest(capfd):
    Path("models.py").write_text(MODELS, "utf-8")
    TABLE.to_csv("table.csv", index=False)
    cube = run_study_command("table.csv", algorithms=["models.py:Broken", TREE_SPEC], status=1)
    assert "out of order" in "".join(capfd.readouterr())
    assert_matches_plain_loop(cube, TABLE["y"])


def test_column_options_and_groups():
    sites = np.arange(150) // 7
    TABLE.assign(leak=TABLE["y"], site=sites).to_csv("table.csv", index=False)
    cubes = [
        run_study_command("table.csv", "--target", "y", "--drop", "leak", "--groups", "site"),
        study({"a": TREE}, X, TABLE["y"], groups=sites, sizes=SIZES),
    ]
    for cube in cubes:
        assert_matches_plain_loop(cube, TABLE["y"])
        assert (cube.test_fold.to_pandas().groupby(sites).nunique() == 1).all(axis=None)


def test_stratified_samples_keep_the_class_proportions():
    TABLE.to_csv("table.csv", index=False)
    cubes = [
        run_study_command("table.csv", "--stratify"),
        study({"a": TREE}, X, TABLE["y"], stratify=True, sizes=SIZES),
    ]
    for cube in cubes:
        counts = np.bincount(CODES[cube.bv.training_rows(run=1, fold=0, size=64)])
        assert np.abs(counts - np.bincount(CODES) * 64 / 150).max() <= 2

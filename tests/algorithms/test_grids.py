import numpy as np
import pytest
from sklearn.svm import SVC

from bvdask import UserError
from bvdask.algorithms import expand_grid


def test_a_grid_has_coordinates_and_readable_names():
    members = expand_grid(
        "bag",
        "bagging",
        {"estimator__min_leaf": np.array([1, 4]), "bootstrap": [False, True]},
        labels={"estimator__min_leaf": "capacity"},
        constants={"base": "tree"},
    )
    assert [member.name for member in members[1:3]] == [
        "bag(capacity=1, bootstrap=True)",
        "bag(capacity=4, bootstrap=False)",
    ]
    assert members[2].parameters == {"base": "tree", "capacity": 4, "bootstrap": False}
    assert [member.estimator.estimator.min_leaf for member in members] == [1, 1, 4, 4]
    assert {member.grid for member in members} == {"bag"}
    assert len({member.fingerprint for member in members}) == 4


def test_a_grid_takes_none_specs_and_values_with_equal_descriptions():
    grid = {"estimator": ["c45", "sklearn.svm.SVC(C=2)"], "random_state": ["None"]}
    assert [member.name for member in expand_grid("b", "bagging", grid)] == [
        "b(estimator=C45Classifier, random_state=None)",
        "b(estimator=SVC(C=2), random_state=None)",
    ]
    kernels = [lambda a, b: a @ b.T, lambda a, b: 2 * a @ b.T]
    assert len({member.name for member in expand_grid("s", SVC(), {"kernel": kernels})}) == 2


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ({"C": []}, {}, "one or more values"),
        ({"kernel": "rbf"}, {}, "one or more values"),
        ({"C": [1, 1]}, {}, "1 twice"),
        ({"gama": [1]}, {}, "Did you mean gamma"),
        ({"C": [1, -1]}, {}, r"s\(C=-1\): The 'C' parameter"),
        ({"C": [1]}, {"labels": {"tol": "x"}}, "'tol', which is not in its grid"),
        ({"C": [1]}, {"constants": {"C": 1}}, "two coordinates called 'C'"),
        ({"C": range(1, 200), "tol": range(1, 200)}, {}, "39,601 members"),
    ],
)
def test_bad_grids(grid, options, message):
    with pytest.raises(UserError, match=message):
        expand_grid("s", SVC(), grid, **options)

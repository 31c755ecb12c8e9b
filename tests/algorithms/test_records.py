"""Records that commit 9b83096 wrote, against today's algorithms."""

import hashlib
import json
from pathlib import Path

import pytest
from sklearn.svm import SVC

from bvdask.algorithms import resolve, upgrade_records
from tests.algorithms import format_1_models
from tests.algorithms.format_1_models import Service, create_algorithms, create_search


@pytest.fixture
def records():
    return json.loads(Path(__file__).with_name("format_1_records.json").read_text())


@pytest.mark.parametrize("secret", ["hunter2", "rotated"])
def test_every_format_1_algorithm_resumes(records, secret):
    algorithms = create_algorithms(secret)
    upgraded = upgrade_records(records, algorithms)
    assert list(upgraded) == [algorithm.name for algorithm in algorithms]
    assert {algorithm.describe_changes(upgraded[algorithm.name]) for algorithm in algorithms} == {
        ""
    }


@pytest.mark.parametrize(
    ("name", "model", "expected"),
    [
        ("svm", SVC(C=3), "C was 2 and is now 3"),
        ("svm", SVC(), "C was 2 and is now 1.0"),
        ("svm", SVC(C=2, degree=4), "degree was 3 and is now 4"),
        ("search", create_search(n_splits=4), "cv was "),
        ("search", create_search(C=3), "param_grid was "),
        ("url", Service(connection="db://other"), "connection was 'db://host' and is now"),
    ],
)
def test_a_change_from_format_1_is_named(records, name, model, expected):
    assert resolve(model).describe_changes(records[name]).startswith(expected)


def test_a_changed_global_is_named(records, monkeypatch):
    monkeypatch.setattr(format_1_models, "OFFSET", 2)
    assert (
        resolve(create_search()).describe_changes(records["search"]).startswith("value of OFFSET")
    )


def test_another_releases_defaults_are_no_change(records):
    records["svm"]["settings"] |= {"degree": "7", "removed": "None"}
    del records["svm"]["settings"]["tol"]
    assert resolve(SVC(C=2)).describe_changes(records["svm"]) == ""


def test_secrets_and_their_digests_are_removed_from_algorithms_no_longer_studied(records):
    leaks = ["hunter2"]
    leaks += [hashlib.sha256(text).hexdigest()[:16] for text in (b"'hunter2'", b"me:hunter2")]
    leaks += [records["url"]["fingerprint"]]
    assert all(leak in json.dumps(records) for leak in leaks)
    upgraded = upgrade_records(records, [])
    assert len(upgraded) == len(records)
    assert [leak for leak in leaks if leak in json.dumps(upgraded)] == []
    assert upgrade_records(upgraded, []) == upgraded

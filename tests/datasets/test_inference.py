"""Inferences that drop or merge something: when they apply, when not, and their overrides."""

import numpy as np
import pandas as pd
import pytest

from bvdask.core.errors import UserError
from tests.datasets.contents import column, kinds, labels


def to_csv(**columns):
    """A table with a constant feature and alternating labels after the given columns."""
    frame = pd.DataFrame(columns)
    return frame.assign(other=0.5, y=frame.get("y", frame.index % 2)).to_csv(index=False)


SHUFFLED = np.arange(30) * 7 % 30


@pytest.mark.parametrize(
    ("columns", "name"),
    [
        ({"Order": range(1, 31)}, "Order"),
        ({"obs": range(30)}, "obs"),
        *(
            ({"first": 0.25, name: SHUFFLED + 1}, name)
            for name in ("Case No.", "Row #", "row_no", "#", "S/N", "Sr. No")
        ),
    ],
)
def test_a_row_counter_is_not_a_feature(read, columns, name):
    dataset = read(to_csv(**columns))
    assert kinds(dataset)[name] == "text"
    assert f"{name}: a serial number" in dataset.describe()
    assert kinds(read(to_csv(**columns), numeric=name))[name] == "numeric"


def test_a_row_counter_is_found_despite_unlabelled_rows(read):
    content = "obs,v,y\n" + "".join(f"{n},0.5,{['a', 'b', ''][n % 3]}\n" for n in range(1, 32))
    assert kinds(read(content))["obs"] == "text"


@pytest.mark.parametrize(
    "columns",
    [
        {"year": range(1990, 2020)},
        {"age": np.arange(30) // 2},
        {"dose": np.arange(30) / 2},
        {"position": SHUFFLED},
        {"order": np.arange(30) % 4},
    ],
)
def test_a_real_feature_is_not_a_row_counter(read, columns):
    assert set(kinds(read(to_csv(**columns))).values()) == {"numeric"}


@pytest.mark.parametrize(
    ("cells", "expected", "note"),
    [
        ("Yes yes No no YES", "yes yes no no yes", "letter case ignored"),
        ("Y n N y", "y n n y", "letter case ignored"),
        ("Spam ham spam", "spam ham spam", "letter case ignored"),
        ("yes NA no None", "yes no", "NA, None read as a missing label"),
        ("YES NA NO", "YES NO", "NA read as a missing label"),
        ("M B N/A", "M B", "N/A read as a missing label"),
        ("Yes NA no yes", "yes no yes", "letter case ignored"),
    ],
)
def test_a_two_class_target_has_two_classes(read, cells, expected, note):
    content = to_csv(y=cells.split())
    dataset = read(content, target="y")
    assert labels(dataset) == expected.split()
    assert note in dataset.describe()
    assert labels(read(content, target="y", nominal="y")) == cells.split()


@pytest.mark.parametrize(
    "cells", ["Yes No", "AA Aa aa", "a A b B", "None Mild Severe", "EMEA APAC NA", "+ - 0"]
)
def test_distinct_classes_stay_distinct(read, cells):
    assert labels(read(to_csv(y=cells.split()), target="y")) == cells.split()


SHOPS = "shop,staff,sales,y\na,2,1.5,0\nb,3,2.25,1\nc,4,6,1\n"


@pytest.mark.parametrize(
    "total", ["Total,9,9.75,2\n", "Grand Total,9,9.75,0.67\n,,,\n", "TOTAL:,,9.75,2\n"]
)
def test_a_total_row_is_dropped(read, total):
    dataset = read(SHOPS + total)
    assert dataset.fingerprint == read(SHOPS).fingerprint
    assert dataset.describe().count("total row dropped") == 1


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        ("Total,5,3.5,1\n", {}),
        ("Total,9,9.75,1\nTotal,1,1,0\n", {}),
        ("Total,9,9.75,2\n", {"nominal": "shop"}),
    ],
)
def test_a_category_named_total_is_kept(read, rows, options):
    assert column(read(SHOPS + rows, **options), "shop")[3] == "Total"


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["50 kg", "61.5kg", "NA", "1,200 kg", "0"], [50, 61.5, None, 1200, 0]),
        (["36 months", "60 months"], [36, 60]),
        (["-3 °C", "21 °C"], [-3, 21]),
        (["25%", "0", "30"], [25, 0, 30]),
        (["5 kg", "500 g"], ["5 kg", "500 g"]),
        (["4th", "5th"], ["4th", "5th"]),
        (["4G", "5G"], ["4G", "5G"]),
        (["1 star", "none given"], ["1 star", "none given"]),
    ],
)
def test_numbers_with_one_unit_are_numbers(read, cells, expected):
    assert column(read(to_csv(v=cells), header=True), "v") == expected


def test_a_unit_is_noted_and_can_be_kept(read):
    content = "mass;y\n1,5 kg;2 m\n2,25 kg;3 m\n"
    dataset = read(content, task="regression")
    assert (column(dataset, "mass"), dataset.read_labels(0, 2).tolist()) == ([1.5, 2.25], [2, 3])
    assert "mass: numbers as written, without the unit kg" in dataset.describe()
    assert column(read(content, nominal="mass"), "mass") == ["1,5 kg", "2,25 kg"]


@pytest.mark.parametrize(("early", "late", "row"), [("25%", "0.25", "3,001"), ("0.25", "25%", "1")])
def test_percentages_mixed_with_fractions_are_refused(read, monkeypatch, early, late, row):
    monkeypatch.setattr("bvdask.datasets.readers.csv._BLOCK_BYTES", 256)
    content = to_csv(share=[early] * 3000 + [late] * 3000 * (early == "25%"))
    if early != "25%":  # The batches that hold fractions hold no percentage.
        content += "NA,0.5,0\n" * 20_000 + f"{late},0.5,0\n"
    with pytest.raises(UserError, match=f"'share' holds percentages, but row {row} .*'0.25'"):
        read(content)


def test_an_empty_field_of_free_text_is_an_empty_string(read):
    texts = ["", *(f"message {n}" for n in range(29))]
    dataset = read(to_csv(text=texts))
    assert column(dataset, "text") == texts
    assert not dataset.layout.columns[0].has_missing

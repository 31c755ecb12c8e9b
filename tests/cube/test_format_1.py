"""Cubes that the release 9b83096 wrote open whole and can be extended."""

import dataclasses
import json
import shutil

import numpy as np
import pytest
import xarray as xr
from sklearn.linear_model import Ridge

import bvdask
from bvdask.cube import serialization
from bvdask.cube.manifest import Manifest
from bvdask.study import running
from tests.cube.format_1.generate import ARCHIVE, Threshold, get_studies
from tests.support import assert_same_results

pytestmark = pytest.mark.filterwarnings("ignore:'C' was deprecated")
STUDIES = get_studies()


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.setattr(running, "write_results", lambda *_, **__: "")
    shutil.unpack_archive(ARCHIVE, tmp_path)
    return tmp_path


def run_study(name, **changes):
    return bvdask.learning_curves(**STUDIES[name] | {"executor": "serial"} | changes).load()


@pytest.mark.parametrize("name", STUDIES)
def test_a_cube_opens_with_everything_that_zarr_reads_from_it(stored, name):
    path = stored / name / "data.zarr"
    cube, expected = bvdask.open_cube(path), xr.open_zarr(path, consolidated=False).sortby("size")
    assert expected.attrs["format_version"] == 1
    assert (cube["status"] == "done").all()
    for key, variable in expected.variables.items():
        values = variable.transpose(*cube[key].dims).values
        np.testing.assert_equal(cube[key].values.tolist(), values.tolist())
    for key in expected.attrs.keys() - {"format_version", "checksum", "coordinates"}:
        assert cube.attrs[key] == expected.attrs[key]


@pytest.mark.parametrize("name", sorted(STUDIES.keys() - {"encoded"}))
def test_an_extended_cube_keeps_its_cells_and_equals_a_new_study(stored, name):
    original = bvdask.open_cube(stored / name / "data.zarr").load()
    extension = {"runs": 3, "sizes": [16, 32, 48]}
    extended = run_study(name, **extension, out=stored / name)
    xr.testing.assert_equal(
        extended.sel(run=[0, 1], size=[16, 32]).drop_vars("source_row"), original
    )
    assert_same_results(extended, run_study(name, **extension))
    xr.testing.assert_identical(bvdask.open_cube(stored / name / "data.zarr").load(), extended)
    for path in (stored / name).rglob("zarr.json"):
        json.loads(path.read_text(), parse_constant=pytest.fail)


def test_a_forest_whose_columns_are_now_ordered_otherwise_is_extended_twice(stored, capfd):
    original = bvdask.open_cube(stored / "encoded/data.zarr").load()
    for runs in 3, 4:
        extended = run_study("encoded", runs=runs, out=stored / "encoded")
    assert "'seeded' does not reproduce its stored predictions" in capfd.readouterr().err
    assert (extended["status"] == "done").all()
    xr.testing.assert_equal(
        extended["prediction"].sel(run=[0, 1]).variable, original["prediction"].variable
    )


def test_a_changed_parameter_is_refused(stored):
    with pytest.raises(bvdask.UserError, match=r"'ridge' has changed.*alpha"):
        run_study("regression", algorithms={"ridge": Ridge(3.0)}, out=stored / "regression")


def test_changed_code_is_refused_even_if_no_cell_is_added(stored, monkeypatch):
    """Format 1 holds a digest of bytecode, so only a refit can tell."""
    monkeypatch.setattr(Threshold, "predict", lambda self, X: self.classes_[[0] * len(X)])
    with pytest.raises(bvdask.UserError, match="'threshold' has changed"):
        run_study("groups", out=stored / "groups")


def test_a_new_field_in_a_class_does_not_damage_a_stored_cube(stored, monkeypatch):
    run_study("grid", runs=3, out=stored / "grid")
    field = ("added", int, dataclasses.field(default=1))
    for base in Manifest, serialization.Protocol:
        changed = dataclasses.make_dataclass(base.__name__, [field], bases=(base,), frozen=True)
        monkeypatch.setattr(serialization, base.__name__, changed)
    assert bvdask.open_cube(stored / "groups/data.zarr").sizes["run"] == 2
    assert bvdask.open_cube(stored / "grid/data.zarr")["C"].values[:2].tolist() == [1, np.inf]


def test_a_cube_from_a_later_release_is_refused(stored):
    path = stored / "grid/data.zarr/zarr.json"
    path.write_text(path.read_text().replace('"format_version": 1', '"format_version": 99'))
    with pytest.raises(bvdask.UserError, match=r"format version 99.*Upgrade bvdask"):
        bvdask.open_cube(path.parent)

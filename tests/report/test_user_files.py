"""No output overwrites or removes a file that the user wrote or edited."""

import hashlib
import json
from pathlib import Path

import pandas as pd
import pytest

from bvdask.core.errors import UserError
from bvdask.report import ReportTable, check_outputs, write_outputs, write_section
from bvdask.stats import analyse
from bvdask.storage import Directory
from tests.report.cubes import (
    create_grid_cube,
    set_status,
)

pytestmark = pytest.mark.usefixtures("drawn_names")
TABLE = ReportTable("table_2", "", "", pd.DataFrame({"cell": [1]}))


def create_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(exist_ok=True, parents=True)
        (directory / name).write_text("mine")


def read_files(directory):
    paths = filter(Path.is_file, directory.rglob("*"))
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths}


def list_conflicts(function, *arguments, **options):
    with pytest.raises(UserError) as raised:
        function(*arguments, **options)
    return str(raised.value).partition("bvdask: ")[2].partition(". Choose")[0].split(", ")


def test_every_output_name_is_refused_and_nothing_is_written(small_report, tmp_path):
    names = sorted(read_files(small_report.out))
    create_files(tmp_path, *names, "notes.txt", "figures/mine.png", "tables/results.xlsx")
    before = read_files(tmp_path)
    assert list_conflicts(check_outputs, tmp_path) == names
    assert (
        list_conflicts(write_outputs, small_report.cubes, small_report.analysis, tmp_path) == names
    )
    assert read_files(tmp_path) == before


def test_the_check_knows_the_files_of_grids_and_unfinished_cells(tmp_path):
    cube = create_grid_cube({"My SVM": ([1, 2], [1, 10])}, rows=60)
    cubes = {"a": set_status(cube, "failed", algorithm=cube["algorithm"][0])}
    write_outputs(cubes, analyse(cubes), tmp_path / "written")
    names = sorted(read_files(tmp_path / "written"))
    create_files(tmp_path / "user", *names, "figures/sweep_other_c.png")
    assert list_conflicts(check_outputs, tmp_path / "user", grid_names=["My SVM"]) == names


def test_unrelated_files_and_an_absent_directory_pass(tmp_path):
    check_outputs(tmp_path / "absent")
    assert not (tmp_path / "absent").exists()
    create_files(tmp_path, "data.csv", "figures/error_bars.png", "tables/table_2.csv")
    check_outputs(tmp_path, input_locations=[str(tmp_path / "data.csv"), "iris", ""])


def test_a_section_refuses_the_users_file(small_report, tmp_path):
    create_files(tmp_path, "tables/table_2.tex")
    expected = ["tables/table_2.tex"]
    assert list_conflicts(check_outputs, tmp_path, section_pattern=r"tables/table_2.*") == expected
    assert (
        list_conflicts(write_section, tmp_path, small_report.analysis, "", [], [TABLE]) == expected
    )
    assert list(read_files(tmp_path)) == expected


def test_an_input_is_refused_even_if_bvdask_wrote_it(output_copy, tmp_path):
    (tmp_path / "link.csv").symlink_to(output_copy / "tables/advice.csv")
    inputs = [f"{output_copy}/figures/../summary.csv", str(tmp_path / "link.csv")]
    expected = ["summary.csv", "tables/advice.csv"]
    assert list_conflicts(check_outputs, output_copy, input_locations=inputs) == expected


@pytest.mark.parametrize("is_remote", [False, True])
def test_each_edit_is_kept_under_a_new_name(small_report, tmp_path, caplog, is_remote):
    out = Directory.from_location(f"memory://{tmp_path.name}" if is_remote else tmp_path)
    write_outputs(small_report.cubes, small_report.analysis, out)
    original = out.read("tests.csv")
    for edit in (b"first", b"second"):
        out.write("tests.csv", edit)
        check_outputs(out)
        write_outputs(small_report.cubes, small_report.analysis, out)
    contents = {name: out.read(name) for name in out.list_names() if "edited" in name}
    assert contents == {"tests.edited-1.csv": b"first", "tests.edited-2.csv": b"second"}
    assert out.read("tests.csv") == original
    assert "kept as tests.edited-2.csv" in caplog.text


def test_an_edited_stale_file_stays_until_its_name_is_needed(small_report, output_copy):
    create_files(output_copy, "figures/cost.pdf")
    untimed = {name: cube.drop_vars("fit_seconds") for name, cube in small_report.cubes.items()}
    write_outputs(untimed, analyse(untimed), output_copy)
    assert [path.name for path in output_copy.glob("figures/cost*")] == ["cost.pdf"]
    write_outputs(small_report.cubes, small_report.analysis, output_copy)
    assert (output_copy / "figures/cost.edited-1.pdf").read_text() == "mine"


def test_a_file_created_during_the_writing_is_kept(small_report, tmp_path, monkeypatch):
    def write_and_create(directory, name, content, write=Directory.write):
        write(directory, name, content)
        if name == "summary.csv":
            create_files(tmp_path, "report.html")

    monkeypatch.setattr(Directory, "write", write_and_create)
    write_outputs(small_report.cubes, small_report.analysis, tmp_path)
    assert (tmp_path / "report.edited-1.html").read_text() == "mine"


@pytest.mark.parametrize("last_name", [".report.json", "summary.csv", "figures/bias.png"])
def test_interrupted_writing_resumes_with_no_refusal_or_copy(
    small_report, output_copy, monkeypatch, last_name
):
    def write_and_stop(directory, name, content, write=Directory.write):
        write(directory, name, content)
        if name == last_name:
            raise KeyboardInterrupt

    cubes = {"one": small_report.cubes["one"]}
    with monkeypatch.context() as patch:
        patch.setattr(Directory, "write", write_and_stop)
        with pytest.raises(KeyboardInterrupt):
            write_outputs(cubes, analyse(cubes), output_copy)
    check_outputs(output_copy)
    write_outputs(small_report.cubes, small_report.analysis, output_copy)
    assert read_files(output_copy).keys() == read_files(small_report.out).keys()


@pytest.mark.parametrize("has_manifest", [True, False])
def test_the_first_releases_directory_resumes(small_report, output_copy, has_manifest):
    (output_copy / ".report.json").unlink()
    before = read_files(output_copy)
    if has_manifest:
        files = {name: hashlib.sha256(content).hexdigest() for name, content in before.items()}
        (output_copy / ".report.json").write_text(
            json.dumps({"inputs": "0", "notes": None, "files": files})
        )
    check_outputs(output_copy)
    write_outputs(small_report.cubes, small_report.analysis, output_copy)
    assert bool(list(output_copy.glob("figures/*.edited-1.*"))) != has_manifest


@pytest.mark.parametrize("name", ["figures", "summary.csv", ".report.json"])
def test_a_symbolic_link_is_refused(small_report, output_copy, tmp_path, name):
    (output_copy / name).rename(tmp_path / "elsewhere")
    (output_copy / name).symlink_to(tmp_path / "elsewhere")
    before = read_files(tmp_path)
    assert list_conflicts(check_outputs, output_copy) == [name]
    assert list_conflicts(
        write_outputs, small_report.cubes, small_report.analysis, output_copy, force=True
    ) == [name]
    assert read_files(tmp_path) == before


def test_no_stale_file_is_removed_outside_the_directory(small_report, output_copy, tmp_path):
    create_files(tmp_path, "data.csv")
    (output_copy / "link").symlink_to(tmp_path)
    record = json.loads((output_copy / ".report.json").read_text())
    checksum = hashlib.sha256(b"mine").hexdigest()
    record["files"] |= {"../data.csv": checksum, "link/data.csv": checksum}
    (output_copy / ".report.json").write_text(json.dumps(record))
    write_outputs(small_report.cubes, small_report.analysis, output_copy, force=True)
    assert (tmp_path / "data.csv").exists()


def test_a_path_of_the_wrong_file_type_is_refused(tmp_path):
    create_files(tmp_path, "tables", "report.html/index.html")
    assert list_conflicts(check_outputs, tmp_path) == ["report.html", "tables"]

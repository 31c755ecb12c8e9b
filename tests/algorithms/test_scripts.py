import os
import pickle
import shutil
import subprocess
import sys
import threading

import cloudpickle
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC

from bvdask import UserError
from bvdask.algorithms import resolve

SCRIPT = """
import argparse
from functools import cache
from sklearn.naive_bayes import GaussianNB
import {helper}
argparse.ArgumentParser().parse_args()
print("loading")

@cache
def get_shift():
    return {helper}.shift()

class Mine(GaussianNB):
    def shift(self):
        return get_shift()

model = Mine(var_smoothing=0.5)

def make():
    return Mine(var_smoothing=0.25)
"""


def call_on_worker(*payloads):
    """Unpickle each estimator in a new process, and return what its `shift` method gives."""
    program = (
        "import pickle, sys\n"
        "for payload in pickle.load(sys.stdin.buffer): print(pickle.loads(payload).shift())"
    )
    process = subprocess.run(
        [sys.executable, "-c", program], input=pickle.dumps(payloads), capture_output=True
    )
    assert process.returncode == 0, process.stderr.decode()
    return process.stdout.decode().split()


@pytest.fixture
def script_directory(tmp_path):
    helper = f"beside_{tmp_path.name}"
    (tmp_path / f"{helper}.py").write_text("def shift():\n    return 41\n")
    (tmp_path / "my models.py").write_text(SCRIPT.format(helper=helper))
    return tmp_path


def test_a_file_gives_an_instance_a_class_or_a_factory_and_runs_once(script_directory, capsys):
    algorithms = [
        resolve(f"my models.py:{name}", base=script_directory) for name in ("model", "Mine", "make")
    ]
    assert [algorithm.name for algorithm in algorithms] == ["model", "Mine", "make"]
    assert [algorithm.estimator.var_smoothing for algorithm in algorithms] == [0.5, 1e-9, 0.25]
    assert tuple(capsys.readouterr()) == ("", "loading\n")


TYPED = """
from dataclasses import dataclass
from typing import TYPE_CHECKING
from sklearn.preprocessing import StandardScaler
from sklearn.naive_bayes import GaussianNB
if TYPE_CHECKING:
    from pandas import DataFrame

@dataclass
class Options:
    amount: int = 40
    frame: DataFrame | None = None

def one[T](frame: DataFrame | T = None) -> int:
    return 1

class Scaler(StandardScaler):
    def transform(self, X: DataFrame) -> DataFrame:
        return X

class Mine(GaussianNB):
    last: DataFrame

    def shift(self, frame: DataFrame | None = None) -> int:
        return Options().amount + one() + Scaler().transform(0)

model = Mine()
"""


@pytest.mark.parametrize("file", ["my models.py", "typed.py"])
def test_a_files_classes_and_adjacent_modules_reach_a_process_that_cannot_import_them(
    script_directory, file
):
    (script_directory / "typed.py").write_text(TYPED)
    payload = resolve(f"mine={file}:model", base=script_directory).serialize()
    shutil.rmtree(script_directory)
    assert call_on_worker(payload) == ["41"]


def test_a_module_in_the_base_directory_can_be_named_in_a_spec(tmp_path):
    (tmp_path / "near_base.py").write_text("from sklearn.svm import SVC\nclass Near(SVC): pass\n")
    assert resolve("near_base.Near(C=3)", base=tmp_path).estimator.C == 3
    assert os.fspath(tmp_path) not in sys.path


def test_a_script_that_runs_a_study_of_itself_stops_at_that_study(tmp_path):
    (tmp_path / "loop.py").write_text(
        "import bvdask, sklearn.svm\n"
        "model = sklearn.svm.SVC(C=5)\n"
        "try:\n"
        "    bvdask.algorithms.resolve(__file__ + ':model')\n"
        "except Exception:\n"
        "    pass\n"
        "late = model\n"
    )
    assert resolve("loop.py:model", base=tmp_path).estimator.C == 5
    with pytest.raises(UserError, match=r"no 'late'.*before any study.*It has: model"):
        resolve("loop.py:late", base=tmp_path)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1\n1 / 0\n", "ZeroDivisionError at line 2"),
        ("raise SystemExit(3)\n", "SystemExit at line 1"),
        ("def (\n", "SyntaxError"),
        ("def model(size): pass\n", "model could not be made.*'size'"),
    ],
)
def test_a_files_errors_are_short_messages(source, message, tmp_path):
    (tmp_path / "bad.py").write_text(source)
    with pytest.raises(UserError, match=message):
        resolve("bad.py:model", base=tmp_path)


def test_an_unpicklable_estimator_is_rejected():
    lock = threading.Lock()
    with pytest.raises(UserError, match="cannot be sent to the workers"):
        resolve(make_pipeline(FunctionTransformer(lambda X: lock and X), SVC()))


LATE = """
from sklearn.naive_bayes import GaussianNB

class Late(GaussianNB):
    def shift(self):
        from late_tools.steps import shift
        return shift()
"""


LIBRARY = """
import threading
from sklearn.naive_bayes import GaussianNB
LOCK = threading.Lock()  # It cannot be pickled by value.

class Installed(GaussianNB):
    def shift(self):
        with LOCK:
            return 42
"""


def test_workers_import_function_level_imports_and_pip_target_libraries(tmp_path, monkeypatch):
    (tmp_path / "late.py").write_text(LATE)
    (tools := tmp_path / "late_tools").mkdir()
    (tools / "steps.py").write_text("def shift():\n    from . import sizes\n    return sizes.N\n")
    (tools / "sizes.py").write_text("N = 41\n")
    (metadata := tmp_path / "vendor" / "target_library-1.0.dist-info").mkdir(parents=True)
    (metadata / "RECORD").write_text("target_library.py,sha256=0,1\n")
    (tmp_path / "vendor" / "target_library.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(tmp_path / "vendor")
    late, installed = resolve("late.py:Late", base=tmp_path), resolve("target_library.Installed")
    assert installed.settings == {"class": "target_library.Installed"}
    assert call_on_worker(late.serialize(), installed.serialize()) == ["41", "42"]


def test_serializing_changes_neither_cloudpickle_nor_the_users_code(tmp_path):
    (tmp_path / "typed.py").write_text(TYPED)
    algorithm = resolve("typed.py:model", base=tmp_path)
    algorithm.serialize()
    method = type(algorithm.estimator).shift
    assert cloudpickle.list_registry_pickle_by_value() == set()
    reducers = cloudpickle.Pickler.dispatch_table.maps[0].values()
    assert not [reducer for reducer in reducers if reducer.__module__.startswith("bvdask")]
    assert vars(method) == {}
    with pytest.raises(NameError):  # Its annotations have not been replaced with strings.
        _ = method.__annotations__


LAZY = """
lazy import numpy as np
lazy import lazy_tools.steps
lazy import not_installed
lazy import xml.dom.minidom
lazy from lazy_sizes import N
from sklearn.naive_bayes import GaussianNB

class Lazy(GaussianNB):
    def shift(self, values: not_installed.Array = None):
        if values is not None:
            return not_installed.sum(values)
        text = xml.dom.minidom.parseString("<a>1</a>").firstChild.firstChild.data
        return np.add(lazy_tools.steps.shift(), N + int(text))
"""


@pytest.mark.skipif(sys.version_info < (3, 15), reason="lazy import needs Python 3.15")
def test_lazy_imports_are_serialized_and_fingerprinted(tmp_path):
    (tmp_path / "lazy.py").write_text(LAZY)
    (tmp_path / "lazy_sizes.py").write_text("N = 10\n")
    (tools := tmp_path / "lazy_tools").mkdir()
    (tools / "__init__.py").touch()
    (tools / "steps.py").write_text("lazy import math\ndef shift():\n    return math.isqrt(900)\n")
    algorithm = resolve("lazy.py:Lazy", base=tmp_path)
    payload = algorithm.serialize()
    assert {"source of shift", "value of N"} <= algorithm.settings.keys()
    assert algorithm.estimator.shift() == 41
    assert resolve("lazy.py:Lazy", base=tmp_path).settings == algorithm.settings
    shutil.rmtree(tmp_path)
    assert call_on_worker(payload) == ["41"]

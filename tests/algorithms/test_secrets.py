import json
import traceback
from collections import namedtuple
from types import SimpleNamespace

import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

from bvdask import UserError
from bvdask.algorithms import expand_grid, resolve
from bvdask.core.redaction import active_secrets, is_secret_name, redact, redact_command

Login = namedtuple("Login", "user password")


class Remote(GaussianNB):
    def __init__(self, api_key=None, options=None, accessToken=None, max_tokens=1):
        self.api_key, self.options = api_key, options
        self.accessToken, self.max_tokens = accessToken, max_tokens


class Strict(GaussianNB):
    def __init__(self, password=None):
        raise ValueError(f"{password} is too short")


def dump_stored(algorithm):
    return json.dumps([algorithm.name, algorithm.to_record(), repr(algorithm)])


@pytest.mark.parametrize(
    "create_model",
    [
        lambda secret: Remote(secret),
        lambda secret: f"{__name__}.Remote({secret!r})",
        lambda secret: Remote(secret.encode()),
        lambda secret: make_pipeline(Remote(accessToken=secret)),
        lambda secret: Remote(secret, f"a copy of {secret} in a long text" + "." * 80),
        lambda secret: Remote(options={"db": {"Password": secret}}),
        lambda secret: Remote(options={"headers": {"Authorization": f"Bearer {secret}"}}),
        lambda secret: Remote(options=[("X-API-Key", secret)]),
        lambda secret: Remote(options=Login("me", secret)),
        lambda secret: Remote(options=SimpleNamespace(client_secret=secret)),
        lambda secret: Remote(options=f"Server=db;Password={secret};Port=1"),
        lambda secret: Remote(options=f"Driver={{SQL}};PWD={{{secret}}}"),
        lambda secret: Remote(options=f"host=db password='{secret}' port=1"),
        lambda secret: Remote(options=f"jdbc:oracle:thin:me/{secret}@host:1521:x"),
        lambda secret: Remote(options=["--user", "me", "--password", secret]),
        lambda secret: Remote(options=f"db://me:{secret}@host/x"),
        lambda secret: Remote(options=f"https://host/x?signature={secret}&page=1"),
        lambda secret: GridSearchCV(make_pipeline(Remote()), {"remote__api_key": [secret]}),
    ],
)
def test_nothing_stored_depends_on_a_secret(create_model):
    first, rotated = resolve(create_model("hunter2")), resolve(create_model("swordfish"))
    assert dump_stored(first) == dump_stored(rotated)
    assert redact("hunter2 was rejected", first.secrets) == "*** was rejected"


def test_a_secret_may_move_to_the_environment():
    assert resolve(Remote()).describe_changes(resolve(Remote("hunter2")).to_record()) == ""


def test_the_rest_of_a_connection_string_is_fingerprinted():
    first, moved = (resolve(Remote(options=f"host={host} password=hunter2")) for host in "ab")
    assert moved.describe_changes(first.to_record()) == (
        "options was 'host=a password=***' and is now 'host=b password=***'"
    )


@pytest.mark.parametrize(
    "name", ["max_tokens", "tokenizer", "token_pattern", "sort_key", "pad_token", "keyword"]
)
def test_harmless_parameters_are_shown_and_fingerprinted(name):
    first, second = (resolve(Remote(options={name: value})) for value in ("words", "letters"))
    assert f"'{name}': 'words'" in first.description
    assert first.fingerprint != second.fingerprint


@pytest.mark.parametrize(
    "name", ["key", "APIKey", "openaiKey", "HF_TOKEN", "db-pass", "step__pwd", "aws_access_key_id"]
)
def test_secret_names_are_recognized_in_any_style(name):
    assert is_secret_name(name)


def test_a_grid_of_secrets_has_distinct_members_that_do_not_depend_on_them():
    first, rotated = (
        [dump_stored(member) for member in expand_grid("g", Remote(), {"api_key": keys})]
        for keys in (["hunter2", "hunter3"], ["swordfish", 123456])
    )
    assert first[0] == rotated[0] != rotated[1]
    assert "hunter" not in str(first)
    assert "123456" not in str(rotated)


SOURCE = """
import os
from sklearn.naive_bayes import GaussianNB
API_KEY = "{0}-global"
class Model(GaussianNB):
    SECRET = "{0}-attribute"
    def fit(self, X, y, token="{0}-default"):
        self.password = "{0}-assigned"
        headers = {{"Authorization": "{0}-header"}}
        self.connect("db://me:{0}-url@host", API_KEY, os.environ["MY_TOKEN"], pwd="{0}-keyword")
"""


def test_secrets_in_source_code_are_found_and_not_fingerprinted(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "old-environment")
    for prefix in ("old", "new"):
        (tmp_path / f"{prefix}.py").write_text(SOURCE.format(prefix))
    first, rotated = (resolve(f"{prefix}.py:Model", base=tmp_path) for prefix in ("old", "new"))
    assert dump_stored(first) == dump_stored(rotated)
    kinds = "global attribute default assigned header url keyword environment"
    assert first.secrets == {f"old-{kind}" for kind in kinds.split()}


@pytest.mark.parametrize(
    "spec",
    [
        f"{__name__}.Remote('hunter2'",
        f"{__name__}.Remote('hunter2",
        f"{__name__}.Remote(hunter2)",
        f"{__name__}.Remote(accessToken=sk-hunter2)",
        f"{__name__}.Remote(accessToken=1hunter2)",
        f"{__name__}.Remote(options={{'password': hunter2}})",
        f"{__name__}.Remote(options='hunter2' + 'x')",
        f"{__name__}.Strict('hunter2')",
        "sklearn.svm.SVC(kernel='db://me:hunter2@host')",
        "'hunter2'",
        "failing.py:model",
    ],
)
def test_errors_show_no_secret(spec, tmp_path):
    (tmp_path / "failing.py").write_text("TOKEN = 'hunter2'\nraise OSError(f'{TOKEN} expired')")
    with pytest.raises(UserError) as raised:
        resolve(spec, base=tmp_path)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


def test_the_command_shows_no_positional_secret():
    spec = f"{__name__}.Remote('hun\\\\ter2', max_tokens=77)"
    command = redact_command(["study", "--algorithms", spec], [resolve(spec)])
    assert command.startswith("bvdask study --algorithms ")
    assert "ter2" not in command
    assert "max_tokens=77" in command


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            """M(token="a b", o={'secret_key': 'c'})""",
            """M(token="***", o={'secret_key': '***'})""",
        ),
        ("Uid=me;Password=two words;Port=1", "Uid=me;Password=***;Port=1"),
        ("PWD={a;b}}c};Uid=me", "PWD={***};Uid=me"),
        ("Authorization: Basic abc= failed", "Authorization: Basic *** failed"),
        ("sent Bearer abc.def", "sent Bearer ***"),
        ("GET /v1?api_key=abc&page=2", "GET /v1?api_key=***&page=2"),
        ("Invalid API key: abc", "Invalid API key: ***"),
        ("M(token=None, key=3, max_tokens=4096)", None),
        ("unknown key: seed", None),
        ("data/token=a/part.parquet", None),
    ],
)
def test_redact_masks_assigned_secrets(text, expected):
    assert redact(text) == redact(redact(text)) == (expected or text)


def test_active_secrets_are_masked_only_while_they_are_set():
    with active_secrets.set(frozenset({"hunter2"})):
        assert redact("hunter2 expires soon") == "*** expires soon"
    assert redact("hunter2") == "hunter2"


def test_a_secret_is_masked_when_encoded_and_a_short_one_only_as_a_word():
    assert redact("sent p%40ss%2Fword", {"p@ss/word"}) == "sent ***"
    assert redact("a was a bad value", {"a"}) == "*** was *** bad value"

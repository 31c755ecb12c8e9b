"""Loading an object from a user's Python file."""

import hashlib
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar
from importlib import invalidate_caches
from pathlib import Path
from types import ModuleType
from typing import Any

from bvdask.core.errors import UserError
from bvdask.core.redaction import redact_error

_is_loading_script = ContextVar("loading", default=False)


class _StudyStarted(BaseException):
    """Not an Exception, so that a script's own handlers let it through."""


def stop_if_loading_script() -> None:
    """End the top level of a file that is being read for its estimator, at its own first study."""
    if _is_loading_script.get():
        raise _StudyStarted


@contextmanager
def extend_import_path(directory: Path, *, prepend: bool) -> Iterator[None]:
    """Let `import` find the modules in `directory`, before or after those that are installed."""
    sys.path.insert(0 if prepend else len(sys.path), str(directory))
    invalidate_caches()
    try:
        yield
    finally:
        sys.path.remove(str(directory))


def load_object(path: Path, name: str) -> Any:
    """Return a file's top-level object `name`. The file runs once while it is unchanged."""
    if not path.is_file():
        raise UserError(f"There is no file {path}. Give the path of a Python file, then :{name}.")
    source = path.read_bytes()
    module_name = "bvdask_script_" + hashlib.sha256(bytes(path.resolve()) + source).hexdigest()[:16]
    module = sys.modules.get(module_name) or _execute_script(path.resolve(), source, module_name)
    if not hasattr(module, name):
        names = [
            key
            for key, value in vars(module).items()
            if hasattr(value, "predict") or getattr(value, "__module__", None) == module_name
        ]
        raise UserError(
            f"{path.name} has no {name!r}. Define it at the top level, outside any __main__ guard "
            f"and before any study that the file runs. It has: {', '.join(names) or 'nothing'}."
        )
    return getattr(module, name)


def _execute_script(path: Path, source: bytes, module_name: str) -> ModuleType:
    module = sys.modules[module_name] = ModuleType(module_name)
    module.__file__ = str(path)
    token, arguments = _is_loading_script.set(True), sys.argv
    sys.argv = [str(path)]  # The script's own parser must not read our options.
    try:
        with extend_import_path(path.parent, prepend=True), redirect_stdout(sys.stderr):
            exec(compile(source, path, "exec"), vars(module))
    except _StudyStarted:
        pass
    except (Exception, SystemExit) as error:
        del sys.modules[module_name]
        frames = traceback.walk_tb(error.__traceback__)
        lines = [f" at line {line}" for frame, line in frames if frame.f_globals is vars(module)]
        raise UserError(
            f"{path.name} raised {type(error).__name__}{''.join(lines[-1:])}: "
            f"{redact_error(error)}. Fix it, or put what the estimator does not need under "
            '`if __name__ == "__main__":`.'
        ) from None
    finally:
        _is_loading_script.reset(token)
        sys.argv = arguments
    return module

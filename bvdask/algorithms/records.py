"""Comparing an algorithm with the record that a cube stores, in the current format or format 1.

A format-1 record has no "defaults": its "settings" hold every parameter, digests of bytecode, and
secrets as plain text or unsalted digests.
"""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from bvdask.algorithms.descriptions import compute_digest
from bvdask.algorithms.fingerprint import Fingerprint
from bvdask.core.redaction import MASK, is_secret, is_secret_name, redact, redact_url

type Record = Mapping[str, Any]

_MAX_LISTED_CHANGES = 4
_DIGEST = re.compile(r"'?#(?:[0-9a-f]{16}|[0-9a-f]*~[0-9a-f]{7})'?")


def hash_settings(settings: Mapping[str, str]) -> str:
    """Return the "fingerprint" of a record with these settings."""
    return compute_digest(json.dumps(dict(settings), sort_keys=True))[1:]


def redact_stored_text(text: str, secrets: Iterable[str]) -> str:
    """Redact a format-1 name, description or command, its digests of secrets included."""
    text = re.sub(r"\?#[0-9a-f]{16}", "", redact_url(text))
    return redact(_DIGEST.sub(repr(MASK), text), secrets)


def redact_record(record: Record, secrets: frozenset[str]) -> dict[str, Any]:
    """Remove secrets from a format-1 record, and mask each digest that may derive from one."""
    if "defaults" in record:
        return dict(record)
    description = redact_stored_text(record["description"], secrets)
    has_secrets = description != record["description"]
    settings, parameters = {}, dict(record["parameters"])
    for key, stored_text in record["settings"].items():
        text = redact(stored_text, secrets)
        if not key.startswith("source of "):
            settings[key] = MASK if is_secret_name(key) or (has_secrets and "#" in text) else text
    for name, value in parameters.items():
        if is_secret(name, value):
            parameters[name] = MASK
        elif isinstance(value, str):
            parameters[name] = redact_stored_text(value, secrets)
    return dict(record) | {
        "description": description,
        "fingerprint": hash_settings(settings),
        "settings": settings,
        "parameters": parameters,
    }


def describe_changes(record: Record, fingerprint: Fingerprint, description: str) -> str:
    """List the entries that the user set, then or now, and whose values differ."""
    record = redact_record(record, frozenset(fingerprint.secrets))
    before = record.get("defaults", {}) | record["settings"]
    after = fingerprint.defaults | fingerprint.settings
    keys = record["settings"] | fingerprint.settings
    changed = [key for key in keys if before.get(key) != after.get(key)]
    if "defaults" not in record:
        changed = [x for x in changed if _is_format_1_change(x, record, fingerprint, description)]
    changes = [
        f"{key} was {before.get(key, 'unset')} and is now {after.get(key, 'unset')}"
        for key in changed[:_MAX_LISTED_CHANGES]
    ]
    remaining = len(changed) - len(changes)
    return "; ".join([*changes, f"and {remaining} more"] if remaining else changes)


def _is_format_1_change(
    key: str, record: Record, fingerprint: Fingerprint, description: str
) -> bool:
    """Whether an entry that differs from a format-1 record's shows a change by the user."""
    before, after = record["settings"].get(key), fingerprint.settings.get(key)
    if key in fingerprint.descriptions:
        argument = fingerprint.descriptions[key]
        return argument in description and argument not in record["description"]
    if before is None:  # Format 1 missed some of the global values that are found now.
        return not key.startswith("value of ")
    if MASK in before:
        return False
    if after is None:  # A default now, so a change only if it was not a default then.
        name = re.escape(key.rpartition("__")[2])
        return re.search(rf"\b{name}=", record["description"]) is not None
    # Format 1 took a class from `pip --target` for the user's, and stored no package for it.
    return not (before.isidentifier() and after.endswith(f".{before}"))

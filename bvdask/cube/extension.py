"""Whether a study may continue a stored cube, and the manifest that the cube then has."""

import logging
from dataclasses import replace
from typing import Any

from bvdask.core import schema
from bvdask.core.errors import UserError
from bvdask.cube.manifest import Manifest
from bvdask.storage import Directory
from bvdask.storage.directory import PARTIAL_SUFFIX

log = logging.getLogger(__name__)

OTHER_DIRECTORY_HINT = "or choose another output directory"


def extend_manifest(directory: Directory, stored: Manifest | None, requested: Manifest) -> Manifest:
    """`stored` with the runs, sizes and algorithms of `requested` added. Nothing is written.

    Raises `UserError`, naming the difference, if the data, seed or protocol is not the same.
    """
    if stored is None:
        _check_empty(directory, requested)
        return requested
    if stored.fingerprint != requested.fingerprint:
        raise UserError(
            f"the data of {requested.dataset_name!r} has changed since {directory} was made (then "
            f"{stored.row_count:,} rows with target {stored.target!r}, now "
            f"{requested.row_count:,} with target {requested.target!r}; values and column options "
            f"count too). Restore it, {OTHER_DIRECTORY_HINT}."
        )
    old, new = _get_sampling_settings(stored), _get_sampling_settings(requested)
    old["test_instances"] = stored.test_instance_count
    new["test_instances"] = requested.test_instance_count
    changed = [key for key in old | new if old.get(key) != new.get(key)]
    if changes := [f"{key} was {old.get(key)} and is now {new.get(key)}" for key in changed]:
        raise UserError(
            f"{directory} was made with other settings: {'; '.join(changes)}. "
            f"Use the same, {OTHER_DIRECTORY_HINT}."
        )
    unrequested = [name for name in stored.deterministic if name not in requested.algorithms]
    extended = replace(
        stored,
        run_count=max(stored.run_count, requested.run_count),
        sizes=list(dict.fromkeys(stored.sizes + requested.sizes)),
        algorithms=stored.algorithms | requested.algorithms,
        paper=requested.paper or stored.paper,
        scoring=requested.scoring,
        checks=requested.checks or stored.checks,
        deterministic=sorted([*unrequested, *requested.deterministic]),
        rows_owned=requested.rows_owned or stored.rows_owned,
        target_score=requested.target_score,
        outputs=sorted({*stored.outputs, *requested.outputs}),
        static_arrays=stored.static_arrays | requested.static_arrays,
        versions=_merge_versions(directory, stored.versions, requested.versions),
    )
    return stored if extended == stored else replace(extended, command=requested.command)


def has_same_splits(manifest: Manifest, other: Manifest) -> bool:
    """Whether two cubes have the same data, and the same training samples in each run."""
    is_same_data = manifest.fingerprint == other.fingerprint
    return is_same_data and _get_sampling_settings(manifest) == _get_sampling_settings(other)


def _merge_versions(
    directory: Directory, stored: dict[str, str], current: dict[str, str]
) -> dict[str, str]:
    """Each library's versions, in the order in which studies of this cube have used them."""
    merged = current | stored
    for library, version in current.items():
        if version not in merged[library].split(", "):
            message = "%s was made with %s %s; any cell fitted now uses %s."
            log.warning(message, directory, library, merged[library], version)
            merged[library] += f", {version}"
    return merged


def _get_sampling_settings(manifest: Manifest) -> dict[str, Any]:
    protocol = manifest.protocol.serialize()
    return {"seed": manifest.seed, "protocol": protocol.pop("name"), **protocol}


def _check_empty(directory: Directory, requested: Manifest) -> None:
    """Allow only what an interrupted start leaves, which holds no result."""
    array_names = {*requested.get_arrays(directory), *schema.ALL_VARIABLES}
    if any(not name.endswith(PARTIAL_SUFFIX) for name in set(directory.list_names()) - array_names):
        raise UserError(f"{directory} exists and is not a cube. Move it, {OTHER_DIRECTORY_HINT}.")

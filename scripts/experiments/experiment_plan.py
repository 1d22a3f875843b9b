"""comparison.json: the arguments with which a comparison was started, checked when it resumes."""

import json
from collections.abc import Mapping
from pathlib import Path

from egoview.core.serialization import to_json_value
from egoview.core.training.resume import compute_component_hash, require_same_arguments
from egoview.core.training.run_directory import LOCK_FILENAME, PARTIAL_SUFFIX, write_atomically
from egoview.scripts.experiments.naming import to_directory_name

PLAN_FILENAME = "comparison.json"


def is_resumable(output_directory: Path) -> bool:
    """Return whether the directory has a plan, or nothing but the remains of writing one."""
    if (output_directory / PLAN_FILENAME).is_file():
        return True
    filenames = {path.name for path in output_directory.glob("*")}
    return filenames <= {LOCK_FILENAME, PLAN_FILENAME + PARTIAL_SUFFIX}


def write_plan(
    output_directory: Path,
    arguments: Mapping[str, object],
    agents: Mapping[str, object],
    encoders: Mapping[str, object],
) -> None:
    """Write the plan, or extend the stored one. A resumed comparison may add agents and encoders.

    Raises:
        UsageError: An argument differs from the stored plan, or a stored name may refer to another
            agent or encoder. Objects cannot be compared, so they always count as different.
    """
    path = output_directory / PLAN_FILENAME
    stored_plan = json.loads(path.read_bytes()) if path.exists() else {}
    json_arguments = to_json_value(arguments, convert_object=str)
    component_hashes = {}
    changed_components = []
    for role, components in (("agent", agents), ("encoder", encoders)):
        for name, component in components.items():
            key = f"{role} {to_directory_name(name)}"
            component_hash = component_hashes[key] = compute_component_hash(component)
            if key in stored_plan and (not component_hash or component_hash != stored_plan[key]):
                changed_components.append(f"{role} {name}")
    if stored_plan:
        require_same_arguments(
            output_directory, stored_plan, json_arguments, also_changed=changed_components
        )
    plan = stored_plan | json_arguments | component_hashes
    write_atomically(path, f"{json.dumps(plan, indent=1)}\n".encode())

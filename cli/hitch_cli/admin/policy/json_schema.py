"""Generates the JSON Schema of a policy file.

To update it, run `python -m hitch_cli.admin.policy.json_schema > policies/policy.schema.json`.
"""

import json
from typing import Any

from hitch.policy.load import BUILTIN, PolicyFile
from hitch_cli.deploy.policy_sources import tool_names


def policy_json_schema() -> dict[str, Any]:
    schema = PolicyFile.model_json_schema()
    for section in (schema, *schema["$defs"].values()):
        # Whatever a file leaves out is inherited, so no key is required and no default applies.
        section.pop("required", None)
        for key in section.get("properties", {}).values():
            key.pop("default", None)
            key.pop("title", None)
    schema["properties"]["extends"]["enum"] = list(BUILTIN)
    schema["properties"]["tools"]["propertyNames"] = {"enum": sorted(tool_names())}
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect} | schema | {"title": "hitch policy"}


if __name__ == "__main__":
    print(json.dumps(policy_json_schema(), indent=2))

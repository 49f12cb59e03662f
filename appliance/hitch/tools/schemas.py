"""A tool's arguments as JSON Schema, as short as it can truthfully be: the model reads it all."""

from typing import Any

from pydantic import BaseModel

# Sizes are enforced all the same, with an error that names them.
_UNSAID = {"title", "maxLength", "minLength", "maxItems", "pattern", "$defs"}


def input_schema(arguments: type[BaseModel]) -> dict[str, Any]:
    schema = arguments.model_json_schema()
    return _shortened(schema, schema.get("$defs", {}))


def _shortened(schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    schema = dict(schema)
    # An argument that may be null may as well be left out.
    options = [option for option in schema.pop("anyOf", []) if option != {"type": "null"}]
    if options:
        schema |= options[0] if len(options) == 1 else {"anyOf": options}
    if reference := schema.pop("$ref", None):
        schema = definitions[reference.rpartition("/")[2]] | schema
    if "items" in schema:
        schema["items"] = _shortened(schema["items"], definitions)
    if "properties" in schema:
        schema.pop("description", None)
        schema["properties"] = {
            name: _shortened(each, definitions) for name, each in schema["properties"].items()
        }
    return {key: value for key, value in schema.items() if key not in _UNSAID and value is not None}

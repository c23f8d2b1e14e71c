"""Prints the JSON Schema of a profile, for editors."""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from loadgen.profile.models.profile import Profile


class _SchemaGenerator(GenerateJsonSchema):
    """Generates the schema without titles that repeat a key, or defaults in internal units."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> dict[str, Any]:
        return self.generate_inner(schema["schema"])

    def generate_inner(self, schema: Any) -> dict[str, Any]:
        generated = super().generate_inner(schema)
        for ours, standard in (("ge", "minimum"), ("le", "maximum"), ("gt", "exclusiveMinimum")):
            if ours in generated:  # pydantic leaves these as they are on a type of our own
                generated[standard] = generated.pop(ours)
        return generated

    def tagged_union_schema(self, schema: Any) -> dict[str, Any]:
        return {"anyOf": [self.generate_inner(choice) for choice in schema["choices"].values()]}


def schema_text() -> str:
    schema = Profile.model_json_schema(schema_generator=_SchemaGenerator)
    return json.dumps({"$schema": _SchemaGenerator.schema_dialect} | schema, indent=1) + "\n"


if __name__ == "__main__":
    print(schema_text(), end="")

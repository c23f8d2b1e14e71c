"""Prints the JSON Schema of a profile, for editors."""

import ast
import inspect
import json
import textwrap
from itertools import pairwise
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema

from loadgen.profile.models.profile import Profile


def key_descriptions(model: type[BaseModel]) -> dict[str, str]:
    """The docstring under each field that has one, by its key in a profile.

    pydantic's `use_attribute_docstrings` would parse the models' source in every process of a run.
    """
    docstrings: dict[str, str | None] = {}
    for owner in reversed(model.__mro__[: model.__mro__.index(BaseModel)]):
        definition: Any = ast.parse(textwrap.dedent(inspect.getsource(owner))).body[0]
        for statement, following in pairwise([*definition.body, None]):
            match statement, following:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    docstrings[name] = inspect.cleandoc(text)
                case ast.AnnAssign(ast.Name(name)), _:
                    docstrings[name] = None
    return {
        field.alias or name: description
        for name, field in model.model_fields.items()
        if (description := field.description or docstrings.get(name))
    }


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

    def model_schema(self, schema: Any) -> dict[str, Any]:
        generated = super().model_schema(schema)
        for key, description in key_descriptions(schema["cls"]).items():
            generated["properties"][key]["description"] = description
        return generated

    def tagged_union_schema(self, schema: Any) -> dict[str, Any]:
        return {"anyOf": [self.generate_inner(choice) for choice in schema["choices"].values()]}


def schema_text() -> str:
    schema = Profile.model_json_schema(schema_generator=_SchemaGenerator)
    return json.dumps({"$schema": _SchemaGenerator.schema_dialect} | schema, indent=1) + "\n"


if __name__ == "__main__":
    print(schema_text(), end="")

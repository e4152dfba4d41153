"""JSON Schemas for editors, which accept the short forms that the loaders accept."""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema


class _WithShortForms(GenerateJsonSchema):
    def function_before_schema(
        self, schema: core_schema.BeforeValidatorFunctionSchema
    ) -> JsonSchemaValue:
        """One value may stand for a list."""
        long = super().function_before_schema(schema)
        if long.get("type") == "array":
            return {"anyOf": [long["items"], long | {"minItems": 1}]}
        return long

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        """A model with a validator that runs first takes a string too, and fills in its gaps."""
        long = super().model_schema(schema)
        if schema["schema"]["type"] != "function-before":
            return long
        long.pop("required", None)
        return {"anyOf": [{"type": "string"}, long]}


def json_schema(model: type[BaseModel]) -> dict[str, Any]:
    """The JSON Schema of the file that `model` describes."""
    schema = model.model_json_schema(schema_generator=_WithShortForms)
    return {"$schema": _WithShortForms.schema_dialect, **schema}

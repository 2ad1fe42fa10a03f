import json

from pydantic import BaseModel, Field

from palette import Tool, ToolSchema


class Address(BaseModel):
    city: str


class Person(BaseModel):
    home: Address = Field(description="Where they live.")
    friends: list["Person"]


def test_references_are_written_out_and_recursion_ends():
    def invite(person: Person):
        """Invite someone."""

    parameters = Tool.from_function(invite).declaration().inlined_parameters()
    home, friends = parameters["properties"]["person"]["properties"].values()
    assert home["description"] == "Where they live." and "city" in home["properties"]
    assert friends["items"] == {"type": "object"} and "$" not in json.dumps(parameters)


def test_references_that_multiply_stay_small():
    def level(number):
        return {"properties": {side: {"$ref": f"#/$defs/{number + 1}"} for side in "ab"}}

    parameters = {"$defs": {str(number): level(number) for number in range(40)}, **level(0)}
    schema = ToolSchema(name="tree", description="", parameters=parameters)
    assert len(json.dumps(schema.inlined_parameters())) < 100_000

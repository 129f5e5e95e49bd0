"""Requests that are large but legitimate, and so must be served. Each maps a salt to a body's fragment."""


def _schema(properties, required):
    schema = {"type": "object", "properties": properties, "required": list(properties) if required else []}
    return {"structured_outputs": {"json": schema}}


def hundred_tools(salt):
    kinds = ("string", "integer", "boolean", "number", "string")

    def tool(number):
        fields = {f"field_{number}_{index}": {"type": kind} for index, kind in enumerate(kinds)}
        parameters = {"type": "object", "properties": fields, "required": list(fields)[:2]}
        return {"type": "function", "function": {"name": f"tool_{salt}_{number}", "parameters": parameters}}

    return {"tools": [tool(number) for number in range(100)], "tool_choice": "required"}


def optional_properties(salt):
    return _schema({f"option_{salt}_{index}": {"type": "string"} for index in range(500)}, required=False)


def long_enum(salt):
    return _schema({"city": {"enum": [f"city {salt} {index * 7919}" for index in range(5000)]}}, required=True)


def email_fields(salt):
    return _schema(
        {f"mail_{salt}_{index}": {"type": "string", "format": "email"} for index in range(40)}, required=True
    )


HEAVY = {each.__name__: each for each in (hundred_tools, optional_properties, long_enum, email_fields)}

"""Each reply that a test gets is checked against the OpenAPI document."""

import re
from functools import cache

import jsonschema_rs

import callsheet as cs


@cache
def spec():
    return cs.Engine(config=cs.Config()).asgi().openapi()


@cache
def _validator(method, template, status):
    schema = spec()["paths"][template][method]["responses"][status]["content"]["application/json"]["schema"]
    components = {name: it | {"additionalProperties": False} for name, it in spec()["components"]["schemas"].items()}
    return jsonschema_rs.validator_for(schema | {"components": {"schemas": components}}, validate_formats=True)


def hold_to_spec(reply):
    method, path = reply.request.method.lower(), reply.request.url.raw_path.decode().partition("?")[0]
    if reply.is_success and reply.headers.get("content-type") == "application/json":
        for template, operations in spec()["paths"].items():
            if method in operations and re.fullmatch(re.sub(r"{\w+}", "[^/]+", template), path):
                _validator(method, template, str(reply.status_code)).validate(reply.json())

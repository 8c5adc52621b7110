"""Routes and schemas from OpenAPI, methods and fields from Thrift, and metrics from the manual."""

import json
import re

METHODS = ("get", "put", "post", "patch", "delete", "head", "options")


def schema(path, node, required=False):
    if not isinstance(node, dict):
        return
    kinds = node["$ref"].split("/")[-1] if "$ref" in node else node.get("type", "any")
    yield f"{path}: {kinds if isinstance(kinds, str) else '|'.join(sorted(kinds))}" + " (required)" * required
    for value in [node["const"]] if "const" in node else node.get("enum", []):
        yield f"{path} = {json.dumps(value)}"
    for name, member in node.get("properties", {}).items():
        yield from schema(f"{path}.{name}", member, name in node.get("required", []))
    yield from schema(f"{path}[]", node.get("items"))
    yield from schema(f"{path}.*", node.get("additionalProperties"))
    for index, item in enumerate(node.get("prefixItems", [])):
        yield from schema(f"{path}[{index}]", item)
    for part in node.get("oneOf", []) + node.get("anyOf", []) + node.get("allOf", []):
        yield from schema(path, part)


def openapi(text):
    """An answer's shape is listed with its route for success, and once among the components for errors."""
    document = json.loads(text)

    def resolved(node):
        if "$ref" not in node:
            return node
        _, _, kind, name = node["$ref"].split("/")
        return resolved(document["components"][kind][name])

    def content(path, node):
        bodies = [body["schema"] for body in resolved(node).get("content", {}).values() if "schema" in body]
        return [entry for body in bodies for entry in schema(path, body, resolved(node).get("required", False))]

    for path, route in document["paths"].items():
        for method in filter(route.get, METHODS):
            name, operation = f"{method.upper()} {path}", route[method]
            yield name + " (no key)" * (operation.get("security") == [])
            for parameter in map(resolved, route.get("parameters", []) + operation.get("parameters", [])):
                if parameter["in"] != "path":
                    label = f"{name} {parameter['in']} {parameter['name']}"
                    yield from schema(label, parameter.get("schema", {}), parameter.get("required", False))
            yield from content(f"{name} body", operation.get("requestBody", {}))
            for status, response in operation["responses"].items():
                if status < "4":
                    yield from content(f"{name} {status}", response) or [f"{name} {status}"]
    components = document.get("components", {})
    for name, response in components.get("responses", {}).items():
        yield from content(f"response {name}", response)
    for name, node in components.get("schemas", {}).items():
        yield from schema(name, node)


def thrift(text):
    text = re.sub(r"/\*.*?\*/|(//|#)[^\n]*", "", text, flags=re.DOTALL)
    yield from re.findall(r"^(?:namespace|typedef|const) .*\S", text, re.MULTILINE)
    for kind, name, body in re.findall(r"(\w+) (\w+)\s*\{(.*?)\}", text, re.DOTALL):
        yield f"{kind} {name}"
        body = re.sub(r"\([^()]*\)(\s*throws\s*\([^()]*\))?", lambda call: " ".join(call[0].split()), body)
        yield from (
            f"{kind} {name}: {' '.join(line.split()).rstrip(',;')}" for line in body.splitlines() if line.strip()
        )


def metrics(text):
    """From the first cells of the tables."""
    for cell in re.findall(r"^\|([^|\n]*)\|", text, re.MULTILINE):
        for name, labels in re.findall(r"`((?:fabriq|geo_bridge)_\w+)(?:\{(.*?)\})?`", cell):
            yield name
            yield from (f"{name} label {label}" for label in re.findall(r"(?:^|,)\s*(\w+)", labels))

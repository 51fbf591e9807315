"""Tools and the answer's schema, in a form that the provider accepts.

A schema may be loosened on the way, because the runtime checks what comes back against the original.
"""

import functools
import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from pydantic_ai.messages import InstructionPart
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from logos.events.messages import Request
from logos.events.values import as_text, decode, encode
from logos.models.hosted.endpoint import Endpoint

Schema = dict[str, Any]

ANSWER = "Your final answer must be only JSON that fits this schema, with no other text or code fence:\n"
UNIONS = ("oneOf", "anyOf")
NOT_AT_THE_TOP = (*UNIONS, "allOf", "$ref", "enum", "const", "not", "if", "then", "else")
MAPS = ("properties", "patternProperties", "$defs", "definitions")
CHILDREN = (*UNIONS, "allOf", "items", "prefixItems", "additionalProperties", "not", "if", "then", "else")
ANTHROPIC_PROPERTY = re.compile(r"[A-Za-z0-9_.-]{1,64}")


class Unusable(Exception):
    """Why a provider would refuse every request that offers this tool."""


class Schemas:
    """With `is_final`, the model leaves tools alone, so they get its provider's form here, once."""

    def __init__(self, endpoint: Endpoint, model: Model, settings: ModelSettings, is_final: bool) -> None:
        self.endpoint, self.model, self.settings, self._is_final = endpoint, model, settings, is_final
        self._tool = functools.lru_cache(maxsize=4096)(self._adapt)

    def parameters(self, instructions: list[str], request: Request) -> ModelRequestParameters:
        tools = [self._tool(offer.name, offer.description, encode(offer.schema)) for offer in request.tools]
        if request.output is not None:
            instructions = [*instructions, ANSWER + as_text(request.output)]
        joined = "\n\n".join(instructions)  # Many chat templates allow only one system message.
        plain = ModelRequestParameters(
            function_tools=[tool for tool in tools if tool],
            instruction_parts=[InstructionPart(joined)] if joined else [],
        )
        return plain if request.output is None else self._with_output(plain, request.output)

    def _adapt(self, name: str, description: str, encoded: bytes) -> ToolDefinition | None:
        try:
            schema = as_object(decode(encoded))
            if self.endpoint.wire == "anthropic":
                for key in schema["properties"]:
                    if not ANTHROPIC_PROPERTY.fullmatch(key):
                        raise Unusable(f"Anthropic takes no parameter named {key!r}")
            # Strict mode refuses ordinary schemas, and with them the whole request.
            tool = ToolDefinition(name=name, description=description, parameters_json_schema=schema, strict=False)
            customize = type(self.model).customize_request_parameters
            [final] = customize(self.model, ModelRequestParameters(function_tools=[tool])).function_tools
        except Exception as error:  # Schemas come from other people's servers, and can be wrong in any way.
            why = str(error) if isinstance(error, Unusable) else f"its schema cannot be read ({error!r})"
            print(f"Warning: {self.endpoint.name} is not offered the tool {name}: {why}.", file=sys.stderr)
            return None
        return final if self._is_final else tool

    def _with_output(self, plain: ModelRequestParameters, schema: Schema) -> ModelRequestParameters:
        """Have the provider enforce the schema too, where it can and still call tools."""
        endpoint, profile = self.endpoint, self.model.profile
        if endpoint.wire == "chat" and (endpoint.provider != "openai-chat" or endpoint.url):
            return plain  # Other servers refuse a schema, or force every reply into it.
        mixes = endpoint.wire != "gemini" or profile.get("google_supports_tool_combination")
        if plain.function_tools and not mixes:
            return plain
        output = OutputObjectDefinition(json_schema=schema, name="answer")
        enforced = replace(plain, output_mode="native", output_object=output)
        try:
            if schema.get("type") != "object" or not is_closed(schema, schema):
                return plain
            self.model.prepare_request(self.settings, enforced)
        except Exception:  # The model has no such mode, or the schema is beyond it.
            return plain
        return enforced


def leave_tools_alone(model: Model) -> None:
    """Or it would rewrite every tool's schema for every request."""
    customize = model.customize_request_parameters

    def others(given: ModelRequestParameters) -> ModelRequestParameters:
        return replace(customize(replace(given, function_tools=[])), function_tools=given.function_tools)

    vars(model)["customize_request_parameters"] = others


def as_object(root: Schema) -> Schema:
    """Providers want a plain object at the top, and OpenAI wants `items` in every array."""
    schema = flatten(root, root)
    for node in walk(schema):
        if "$ref" in node:
            resolve(node["$ref"], schema)
        if "array" in types(node):
            node.setdefault("items", {})
    return schema


def flatten(node: Any, root: Schema) -> Schema:
    """One object with the properties of all branches. It requires what every alternative requires."""
    if node is True:
        node = {}
    if node is False or "object" not in (types(node) or ["object"]):
        raise Unusable("its arguments are not an object")
    flat = {key: value for key, value in node.items() if key not in NOT_AT_THE_TOP}
    inherited = [resolve(node["$ref"], root)] if "$ref" in node else []
    branches = [flatten(branch, root) for branch in (*inherited, *node.get("allOf", ()))]
    required = [name for part in (node, *branches) for name in part.get("required", ())]
    for union in UNIONS:
        choices = [flatten(choice, root) for choice in node.get(union, ()) if types(choice) != ["null"]]
        if choices:
            needs = [choice.get("required", []) for choice in choices]
            required += [name for name in needs[0] if all(name in need for need in needs)]
            shapes = " or ".join(f"({', '.join(need)})" for need in needs)
            flat["description"] = f"{flat.get('description', '')} Give at least {shapes}.".lstrip()
            branches += choices
    variants: dict[str, list[Any]] = {}
    for part in (node, *branches):
        for name, variant in part.get("properties", {}).items():
            if variant not in variants.setdefault(name, []):
                variants[name].append(variant)
    flat["type"] = "object"
    flat["properties"] = {name: v[0] if len(v) == 1 else {"anyOf": v} for name, v in variants.items()}
    if required:
        flat["required"] = list(dict.fromkeys(required))
    return flat


def is_closed(node: Schema, root: Schema, within: tuple[str, ...] = ()) -> bool:
    """Whether enforcing loses nothing. Providers turn a free-form object into `{}`, and refuse recursion."""
    if ref := node.get("$ref"):
        return ref not in within and is_closed(resolve(ref, root), root, (*within, ref))
    if "object" in types(node) and (not node.get("properties") or node.get("additionalProperties")):
        return False
    if "array" in types(node) and not node.get("items"):
        return False
    return all(is_closed(child, root, within) for child in children(node))


def resolve(ref: str, root: Schema) -> Any:
    start, *path = unquote(ref).split("/")
    node: Any = root
    try:
        for step in path:
            node = node[int(step) if isinstance(node, list) else step.replace("~1", "/").replace("~0", "~")]
    except (LookupError, TypeError, ValueError):
        node = None
    if start != "#" or node is None:
        raise Unusable(f"its schema refers to {ref!r}, which it does not contain")
    return node


def types(node: Any) -> list[str]:
    kind = node.get("type", []) if isinstance(node, dict) else []
    return [kind] if isinstance(kind, str) else list(kind)


def children(node: Schema) -> Iterator[Schema]:
    for key, value in node.items():
        if key in MAPS or key in CHILDREN:
            found = value.values() if key in MAPS else value if isinstance(value, list) else [value]
            yield from (child for child in found if isinstance(child, dict))


def walk(node: Schema) -> Iterator[Schema]:
    yield node
    for child in children(node):
        yield from walk(child)

"""Markdown as a tree for the console to build, so that no HTML is ever made from what someone wrote."""

import re
from typing import Any, Final

from markdown_it import MarkdownIt
from markdown_it.token import Token

PARSER: Final = MarkdownIt("js-default")  # CommonMark with tables and strikethrough. Raw HTML is text.
SAFE: Final = re.compile(r"https?://|mailto:", re.IGNORECASE)
MAX_DEPTH: Final = 40

Node = str | list[Any]  # Text, or a tag with its attributes and then its children.


def tree(text: str) -> list[Node]:
    stack: list[list[Any]] = [[]]
    for token in (inner for outer in PARSER.parse(text) for inner in outer.children or [outer]):
        if token.hidden:  # The paragraphs of a tight list.
            continue
        if token.nesting < 0:
            stack.pop()
        elif token.nesting == 0:
            stack[-1].append(leaf(token))
        elif len(stack) > MAX_DEPTH:
            stack.append(stack[-1])
        else:
            stack[-1].append(node := opened(token))
            stack.append(node)
    return stack[0]


def opened(token: Token) -> list[Any]:
    if token.tag == "a":
        return link(str(token.attrs["href"]))
    align = str(token.attrs.get("style", "")).removeprefix("text-align:")
    return [token.tag, {"start": token.attrs.get("start"), "align": align or None}]


def link(href: str, *children: str) -> list[Any]:
    return ["a", {"href": href}, *children] if SAFE.match(href) else ["span", {}, *children]


def leaf(token: Token) -> Node:
    match token.type:
        case "fence" | "code_block":
            return ["pre", {"language": token.info.strip()}, token.content.removesuffix("\n")]
        case "code_inline":
            return ["code", {}, token.content]
        case "softbreak" | "hardbreak" | "hr":
            return [token.tag, {}]
        case "image":  # Loading one would tell its host, with whatever the model has put in its address.
            return link(str(token.attrs["src"]), f"[picture: {token.content}]" if token.content else "[picture]")
    return token.content

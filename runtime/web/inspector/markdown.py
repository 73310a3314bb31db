"""Markdown as a tree of plain JSON. No HTML is made: the page builds elements for the tags that it knows."""

import functools
from collections.abc import Iterable
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token

# A string, or a list of a tag, its attributes and its children.
Node = str | list[Any]


@functools.cache
def _parser() -> MarkdownIt:
    return MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])


def parse(text: str) -> list[Node] | None:
    """Return None for text that is nested so deeply that the parser would drop some of it."""
    tokens = _parser().parse(text)
    deepest = _parser().options["maxNesting"] - 1
    if any(token.level >= deepest for token in _with_children(tokens)):
        return None
    return _tree(tokens)


def _with_children(tokens: Iterable[Token]) -> Iterable[Token]:
    for token in tokens:
        yield token
        yield from token.children or ()


def _tree(tokens: Iterable[Token]) -> list[Node]:
    open_nodes: list[list[Any]] = [[]]
    for token in tokens:
        # The paragraphs of a tight list are hidden, which leaves their text directly in the item.
        if token.hidden:
            continue
        if token.nesting > 0:
            node = [token.tag, token.attrs]
            open_nodes[-1].append(node)
            open_nodes.append(node)
        elif token.nesting < 0:
            open_nodes.pop()
        elif token.type == "inline":
            open_nodes[-1] += _tree(token.children or ())
        else:
            open_nodes[-1].append(_leaf(token))
    return open_nodes[0]


def _leaf(token: Token) -> Node:
    match token.type:
        case "fence" | "code_block":
            return ["pre", {}, token.content]
        case "code_inline":
            return ["code", {}, token.content]
        case "softbreak" | "hardbreak" | "hr":
            return [token.tag, {}]
        case "image":
            # Loading a picture would tell its host whatever the model had put in the address.
            return ["a", {"href": token.attrs["src"]}, f"Image: {token.content or 'untitled'}"]
        case _:
            return token.content

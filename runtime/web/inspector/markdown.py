"""Markdown as a tree of plain JSON. No HTML is made: the page builds elements for the tags that it knows."""

import functools
from collections.abc import Iterable
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token

# A string, or a list of a tag, its attributes and its children.
Node = str | list[Any]

_MOST_GROWTH = 20


@functools.cache
def _parser() -> MarkdownIt:
    return MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])


def parse(text: str) -> list[Node] | None:
    """Return None for a text that is better shown as it is."""
    tokens = _parser().parse(text)
    every = list(_with_children(tokens))
    # The parser drops what is nested too deeply.
    if any(token.level >= _parser().options["maxNesting"] - 1 for token in every):
        return None
    # One long address that is referred to many times would make a tree of gigabytes.
    addresses = sum(len(str(value)) for token in every for value in token.attrs.values())
    if addresses > _MOST_GROWTH * len(text):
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

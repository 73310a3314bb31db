"""The API reference is made from the docstrings. `make docs` fails if the site then lacks a name."""

import inspect
import typing

from docs.site.reference import UNIONS, contents, methods, summary
from lanework.runtime.blocking.twins import Handle
from tests.test_public_api import SNAPSHOT


def is_described_elsewhere(cls, key):
    """An override is described on its base, and a blocking method on the async class of the same name."""
    if issubclass(cls, Handle):
        return hasattr(typing.get_args(cls.__orig_bases__[0])[0], key) or key in ("id", "name", "session_id")
    return any(hasattr(base, key) for base in cls.__bases__)


def test_every_public_name_says_what_it_is_for():
    described = {}
    for each in contents():
        described[each.module.__name__] = summary(each.module)
        described |= {record.__name__: summary(record) for record in each.unexported}
        for name, value in each.own.items():
            path = f"{each.module.__name__}.{name}"
            described[path] = UNIONS.get(name) if typing.get_args(value) else summary(value)
            for key, method in methods(value).items() if inspect.isclass(value) else ():
                if not is_described_elsewhere(value, key):
                    described[f"{path}.{key}"] = summary(method)
    assert "lanework.runtime.Lane.prompt" in described
    assert [path for path, text in described.items() if not text] == []


def test_every_promised_name_is_on_its_module_s_page():
    pages = {each.module.__name__.removeprefix("lanework."): each for each in contents()}
    listed = {f"{module}.{name}" for module, each in pages.items() for name in each.own}
    listed |= {f"{module}.{path.split('.')[-1]}" for module, each in pages.items() for path in each.passed_on}
    promised = [line.split()[0] for line in SNAPSHOT.read_text().splitlines()]
    exported = {name for name in promised if name.rpartition(".")[0] in pages}
    assert len(exported) > 300
    assert exported - listed - pages.keys() == set()

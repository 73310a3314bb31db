from tests.runtime.web.node_clients import node  # noqa: F401

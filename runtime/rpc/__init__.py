"""The JSON-RPC protocol: the method table that both doors share, and the connection behind `lanework rpc`.

What is promised is the protocol, as `lanework rpc --schema` prints it, and no Python name in here.
"""

__all__: list[str] = []

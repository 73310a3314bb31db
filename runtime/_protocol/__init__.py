"""The JSON-RPC messages and methods that the doors `rpc`, `web` and `acp` share.

A method is an annotated async function over the public API, listed in a `table.Table`. Its signature is the
only definition: `shapes` derives from it both the reader of its parameters and its part of the published
JSON Schema, so the two cannot drift apart.

A door decodes a request (`messages`), says who is asking (`caller.Caller`, which decides the sessions that
may be reached), and hands both to the table. Whatever a method raises becomes an error object in `errors`.
"""

"""The chat protocols: AG-UI, and the UI message stream of Vercel's AI SDK.

A request goes through three stages. The protocol's `_input` module reads what the client wants, and a
`Thread` carries that out through the method table. The `Reader` then follows the run in the store, so it
works in any process, and tells an encoder what happens. The encoder, in the protocol's `_events` module,
only chooses the words.

Clients send their whole history with each request. Nothing is taken from it but the newest message, answers
to what the run is waiting for, and the ids that tell how much the client already has.

Every id can be worked out from the branch, so a stream and a later snapshot agree without a table between
them. A user's message has the client's own id, which is stored in its `request_id`. A reply is named after
the message that it follows, since it is streamed before it has an entry.
"""

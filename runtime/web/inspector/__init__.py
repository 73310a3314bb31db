"""The server's half of the inspector, whose page is in `../static`.

The page works through the public methods, as any client could. The `inspector.*` methods here only cut what
it reads down to what it shows, so that no file's bytes and no whole history cross the wire. They change
nothing, pass the same checks as any other read, and are no part of the protocol: they change with the page.
"""

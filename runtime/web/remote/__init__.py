"""Remote access: the inspector on a second listener, for paired devices only. It needs the extra `remote`.

What comes through a tunnel arrives from 127.0.0.1, and any program on this machine can write a forwarded
header. So nothing in a request says whether it is local: only the listener that it came to does. The local
listener takes the token, and `machine_app` adds to it the means to confirm a pairing. The published listener
is `device_app`, which knows no token and can confirm nothing. A device's cookie is all that opens it.

`publishing` opens that listener, starts `cloudflared` if there is to be a tunnel, and tests the way in.
Only `devices` are stored. Pairing codes and passkey challenges die with the process.
"""

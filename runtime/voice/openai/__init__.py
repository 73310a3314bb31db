"""OpenAI's two voice protocols, over httpx2's websockets, since the SDK's clients do not run on trio."""

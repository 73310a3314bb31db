"""The parts of a conversation, which `cli/conversation.py` puts together for `chat` and `code`.

The chat decides nothing about a run. What is typed goes to the lane, as a message, as a decision (`asking`)
or through a slash command (`commands`), and what is shown comes from the lane's frames. So a chat that is
opened after a kill, or beside another process, shows the same as one that watched all along.

The screen is the terminal's own scrollback, with a few rows at the bottom that are redrawn: the work under
way, the input and a footer. `painter` decides what goes where, `screen` draws it, and `editor` has the keys.
Piped, none of those is imported, and the lines are the plain ones of `cli/transcript.py`.

Text reaches the terminal only as a `Line`, which takes the effect out of control characters.
"""

"""An agent of ours, served to an editor.

An `EditorConnection` answers the editor's requests, and has an `EditorSession` for each session that it has
open. That follows the session's events, whoever causes them: a `Narrator` turns them into updates, and an
`Asker` puts what the lane waits for to the user. A prompt is ordinary input, so a kill loses nothing, and all
that is held in memory can be made again by loading the session.
"""

"""The memory tool as every model is told of it. Claude is trained on this shape, and gets only its type."""

from lanework.providers.model import ToolSpec

_TEXT = {"type": "string"}

MEMORY_TOOL = ToolSpec(
    "memory",
    "Read and change your memory, a folder of text pages under /memories that outlives this conversation. "
    "view takes path and view_range; create takes path and file_text; str_replace takes path, old_str and "
    "new_str; insert takes path, insert_line and insert_text; delete takes path; rename takes old_path and "
    "new_path.",
    {
        "type": "object",
        "properties": {
            "command": {
                "type": "string",
                "enum": ["view", "create", "str_replace", "insert", "delete", "rename"],
            },
            "path": _TEXT,
            "view_range": {"type": "array", "items": {"type": "integer"}},
            "file_text": _TEXT,
            "old_str": _TEXT,
            "new_str": _TEXT,
            "insert_line": {"type": "integer"},
            "insert_text": _TEXT,
            "old_path": _TEXT,
            "new_path": _TEXT,
        },
        "required": ["command"],
    },
)

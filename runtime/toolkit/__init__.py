"""Ready-made tools. An agent has none of them unless it is given them.

Each is an ordinary `tool`, made by a function that checks its options at once. The engine gives them nothing
that a host's own tool lacks. What only reads is marked safe to run again after a crash. What changes the
world is not, so the model is told "outcome unknown", unless a file's bytes tell whether it was changed. For
files and the shell it needs approval by default.

The file tools reach paths only through `root`, which keeps them inside one folder and replaces a file whole.
`processes` runs each command in a process group that dies with the host. An MCP server's tools share one
connection, which is made again if it is lost. The runtime holds it, and asks for the tools at each step.

A tool function's docstring is what the model reads, so changing one changes prompts. Recordings made before
the change still match only if `replay/wording.py` lists it.
"""

from lanework.runtime.toolkit.background import background_tools
from lanework.runtime.toolkit.code_mode import code_tool
from lanework.runtime.toolkit.coding import coding_agent
from lanework.runtime.toolkit.diffs import FileDiff, pending_diff, result_diff
from lanework.runtime.toolkit.files import file_tools
from lanework.runtime.toolkit.mcp_files import load_mcp_servers
from lanework.runtime.toolkit.mcp_options import McpError
from lanework.runtime.toolkit.mcp_servers import McpServer, mcp_tools
from lanework.runtime.toolkit.questions import question_tool
from lanework.runtime.toolkit.results import result_tool
from lanework.runtime.toolkit.sandbox import Sandbox
from lanework.runtime.toolkit.search import search_tools
from lanework.runtime.toolkit.shell import bash_tool

__all__ = [
    "FileDiff",
    "McpError",
    "McpServer",
    "Sandbox",
    "background_tools",
    "bash_tool",
    "code_tool",
    "coding_agent",
    "file_tools",
    "load_mcp_servers",
    "mcp_tools",
    "pending_diff",
    "question_tool",
    "result_diff",
    "result_tool",
    "search_tools",
]

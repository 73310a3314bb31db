"""Ready-made tools. An agent has none of them unless it is given them."""

from lanework.runtime.toolkit.files import file_tools
from lanework.runtime.toolkit.mcp_servers import McpError, McpServer
from lanework.runtime.toolkit.mcp_toolset import mcp_tools
from lanework.runtime.toolkit.questions import question_tool
from lanework.runtime.toolkit.results import result_tool
from lanework.runtime.toolkit.shell import bash_tool

__all__ = ["McpError", "McpServer", "bash_tool", "file_tools", "mcp_tools", "question_tool", "result_tool"]

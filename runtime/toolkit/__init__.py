"""Ready-made tools. An agent has none of them unless it is given them."""

from lanework.runtime.toolkit.files import file_tools
from lanework.runtime.toolkit.questions import question_tool
from lanework.runtime.toolkit.results import result_tool
from lanework.runtime.toolkit.shell import bash_tool

__all__ = ["bash_tool", "file_tools", "question_tool", "result_tool"]

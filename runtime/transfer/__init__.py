"""Sessions in and out: Pi's JSONL files both ways, Markdown and HTML out."""

from lanework.runtime.transfer.exporting import export_session
from lanework.runtime.transfer.importing import ImportReport, import_pi
from lanework.runtime.transfer.json_lines import InvalidSessionFile

__all__ = ["ImportReport", "InvalidSessionFile", "export_session", "import_pi"]

import attrs
from mcp import types

from lanework.hooks import ReplaceResult, after_tool
from lanework.providers import File, ScriptedModel, Text, ToolCall
from lanework.runtime import Agent, ToolResult, tool
from lanework.runtime.replay import recording, replay_session, replaying
from lanework.runtime.toolkit import file_tools, result_tool
from lanework.runtime.toolkit.mcp_results import as_tool_result
from tests.runtime.toolkit.calls import agent_calling, call
from tests.support import open_lane, tool_results
from tests.support.content import NOTES, PDF, PDF_BYTES


async def test_read_returns_a_pdf_as_a_file_up_to_its_limit(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/claim.pdf").write_bytes(PDF_BYTES)
    assert (await call(file_tools(tmp_path), "read", path="in/claim.pdf")).content == (PDF,)
    (tmp_path / "vast.pdf").write_bytes(PDF_BYTES.ljust(15 * 2**20 + 1))
    result = await call(file_tools(tmp_path), "read", path="vast.pdf")
    assert (result.is_error, "limit of 15,728,640 bytes" in result.text) == (True, True)


async def test_read_result_pages_through_the_text_of_a_file():
    def reply(request):
        if request.turn == 1:
            return ToolCall("read_result", {"call_id": request.messages[-1].call_id, "offset": 5_000_000})
        return "Done." if request.turn else ToolCall("fetch")

    log = File.from_bytes(b"line\n" * 1_000_000 + b"The last line.", name="log.txt")
    tools = [tool(lambda: ToolResult(["Attached.", log]), name="fetch"), result_tool()]
    async with open_lane(":memory:", Agent(model=ScriptedModel(reply), tools=tools)) as lane:
        await lane.prompt("Go.")
        page = (await tool_results(lane))[1].text
    assert "line\nThe last line." in page


async def test_a_hook_sees_a_file_and_may_replace_it():
    swap = after_tool(lambda call: ReplaceResult(content=[call.content[0].name, NOTES]))
    agent = agent_calling([tool(lambda: PDF, name="fetch")], ToolCall("fetch"), hooks=[swap])
    async with open_lane(":memory:", agent) as lane:
        await lane.prompt("Go.")
        assert (await tool_results(lane))[0].content == (Text("claim.pdf"), NOTES)


def test_an_embedded_document_becomes_a_file_and_other_bytes_a_note():
    def embedded(uri, media_type):
        blob = types.BlobResourceContents(uri=uri, mime_type=media_type, blob=PDF.data)
        return types.EmbeddedResource(type="resource", resource=blob)

    resources = [
        embedded("file:///in/claim.pdf", "application/pdf"),
        embedded("https://shop.example/all%20rows.csv?key=a/b", "Text/CSV; charset=utf-8"),
        embedded("file:///a.zip", "application/zip"),
    ]
    pdf, rows, note = as_tool_result(types.CallToolResult(content=resources)).content
    assert (pdf, rows) == (PDF, File(PDF.data, "text/csv", "all rows.csv"))
    assert note.text.startswith("[Left out: resource file:///a.zip")


async def test_the_model_is_told_of_pdfs_and_what_was_kept_with_the_released_words_still_matches(
    tmp_path, db
):
    read = file_tools(tmp_path)[0]
    assert "PDF" in read.description
    words = "Read a text file or an image, or list a folder. A long file comes a page at a time."
    today = Agent(model=ScriptedModel(["Hello."]), tools=[read])
    released = today.replace(tools=[attrs.evolve(read, description=words)])
    async with open_lane(db, recording(released, tmp_path / "tape.jsonl")) as lane:
        await lane.prompt("Hi.")
    (await replay_session(db, "s", today)).assert_same()
    async with open_lane(":memory:", replaying(today, tmp_path / "tape.jsonl")) as lane:
        assert (await lane.prompt("Hi.")).text == "Hello."

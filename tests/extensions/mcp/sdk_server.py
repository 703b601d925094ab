"""A server on the official SDK. Run as a script, it speaks over stdio."""

import anyio
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ElicitRequest, ElicitRequestFormParams, InputRequiredResult, ToolAnnotations

PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"


def make_server():
    server = MCPServer("sample")
    cancelled = anyio.Event()

    @server.tool()
    def add(a: int, b: int) -> dict[str, int]:
        """Add two numbers."""
        return {"sum": a + b}

    @server.tool(annotations=ToolAnnotations(read_only_hint=True))
    def picture() -> Image:
        return Image(data=PNG, format="png")

    @server.tool()
    def refuse() -> str:
        raise ToolError("not today")

    @server.tool()
    def flood() -> str:
        return "é" * 1_200_000

    @server.tool()
    async def hang(context: Context) -> str:
        try:
            await context.report_progress(1, 2, "half way")
            await anyio.sleep_forever()
        finally:
            cancelled.set()

    @server.tool()
    async def await_cancel() -> str:
        await cancelled.wait()
        return "it was cancelled"

    @server.tool()
    async def grow(context: Context) -> str:
        server.add_tool(lambda: "new", name="added")
        await context.notify_tools_changed()
        return "grown"

    @server.tool()
    def greet(context: Context) -> str | InputRequiredResult:
        if context.input_responses:
            return f"Hello, {context.input_responses['who'].content['name']}."
        schema = {"type": "object", "properties": {"name": {"type": "string"}}}
        question = ElicitRequest(params=ElicitRequestFormParams(message="Who?", requested_schema=schema))
        return InputRequiredResult(input_requests={"who": question})

    @server.resource("notes://{number}")
    def note(number: str) -> str:
        return f"Note {number}"

    @server.prompt()
    def tidy(what: str) -> str:
        return f"Tidy {what}."

    return server


if __name__ == "__main__":
    make_server().run()

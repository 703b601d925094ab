"""Reads and writes through the editor."""

from pathlib import Path
from typing import Any

from acp_agent.acp.client import EditorInfo
from acp_agent.acp.profiles import Profile
from acp_agent.acp.rpc.peer import Peer, RpcError
from acp_agent.workspace.files.editor import EditorError, EditorQuirks


class ClientFiles:
    def __init__(self, peer: Peer, session_id: str, client: EditorInfo, profile: Profile) -> None:
        self._peer = peer
        self._session_id = session_id
        self.can_read = client.reads and profile.reads
        self.can_write = client.writes and profile.writes
        self.quirks = EditorQuirks(profile.restores_format, profile.plain_only, profile.adds_blank_line)

    async def read_text(self, path: Path) -> str:
        result = await self._request("fs/read_text_file", path)
        if not isinstance(result, dict) or not isinstance(text := result.get("content"), str):
            raise EditorError("the editor's answer holds no text")
        return text

    async def write_text(self, path: Path, text: str) -> None:
        await self._request("fs/write_text_file", path, content=text)

    async def _request(self, method: str, path: Path, **more: str) -> Any:
        try:
            return await self._peer.request(method, {"sessionId": self._session_id, "path": str(path), **more})
        except RpcError as error:
            raise EditorError(str(error)) from error

"""The names of the built-in tools, for code that has no session to build them in."""

BUILT_IN_TOOLS = (
    "read", "edit", "write", "apply_patch", "bash", "job", "grep", "find_files", "list_dir", "todo_write",
    "session_search", "web_fetch", "task", "ask_user", "skill", "lsp",
)  # fmt: skip

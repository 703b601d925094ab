"""The names of the built-in tools, and what other agents call them."""

import re

BUILT_IN_TOOLS = (
    "read", "edit", "write", "apply_patch", "bash", "job", "grep", "find_files", "list_dir", "todo_write",
    "session_search", "web_fetch", "task", "ask_user", "skill", "lsp",
)  # fmt: skip

_ALIASES = {
    "read": "read_file view view_file open_file cat file_read read_text_file notebook_read",
    "write": "write_file create_file write_to_file file_write write_text_file save_file",
    "edit": "edit_file str_replace replace search_replace multi_edit replace_in_file replace_string_in_file "
    "notebook_edit",
    "apply_patch": "patch apply_diff",
    "bash": "shell sh terminal exec execute run run_command run_shell_command run_terminal_cmd run_in_terminal "
    "execute_command execute_bash exec_command shell_command",
    "grep": "search rg ripgrep grep_search grep_files search_files search_file_content",
    "find_files": "glob find file_search glob_file_search find_by_name",
    "list_dir": "ls list list_directory list_files list_folder",
    "todo_write": "todo todos write_todos update_todos update_todo_list update_plan",
    "job": "bash_output",
    "web_fetch": "fetch fetch_url read_url",
    "task": "agent subagent",
    "ask_user": "ask_user_question ask_followup_question",
}


def normalize(name: str) -> str:
    """The name without its case and separators."""
    return re.sub(r"[\W_]", "", name).lower()


_BY_NORMALIZED_NAME = {
    normalize(name): tool for tool in BUILT_IN_TOOLS for name in (tool, *_ALIASES.get(tool, "").split())
}


def built_in_name(name: str) -> str | None:
    """The built-in tool that this name surely means."""
    return _BY_NORMALIZED_NAME.get(normalize(name))

"""For each editor, its file under editor-configs/ and where that goes."""

SNIPPETS = {
    "zed": (
        "zed.json",
        "Merge this into Zed's settings.json, then pick ACP Agent in the agent panel's new-thread menu.",
    ),
    "neovim": ("codecompanion.lua", "This is for CodeCompanion. Its first lines say where it goes."),
    "avante": ("avante.lua", "This is for avante.nvim. Its first lines say where it goes."),
    "vscode": (
        "vscode.json",
        "This is for the third-party ACP Client extension. Merge it into VS Code's user settings.json.\n"
        "Our own extension needs none of it. If that cannot find the agent, set acpAgent.path to the command above.",
    ),
    "emacs": ("agent-shell.el", "This is for agent-shell. Add it to your init file."),
    "jetbrains": ("jetbrains.json", "This is untried. Merge it into ~/.jetbrains/acp.json."),
}

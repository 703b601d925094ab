"""For each editor, its file under editor-configs/ and where that goes."""

SNIPPETS = {
    "zed": (
        "zed.json",
        "Merge this into Zed's settings.json, then pick ACP Agent in the agent panel's new-thread menu.",
    ),
    "neovim": ("codecompanion.lua", "This is for CodeCompanion. Its first lines say where it goes."),
    "avante": ("avante.lua", "This is for avante.nvim. Its first lines say where it goes."),
    "vscode": ("vscode.json", "Install the ACP Client extension, and merge this into VS Code's user settings.json."),
    "emacs": ("agent-shell.el", "This is for agent-shell. Add it to your init file."),
    "jetbrains": ("jetbrains.json", "This is untried. Merge it into ~/.jetbrains/acp.json."),
}

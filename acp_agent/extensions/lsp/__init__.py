"""Language servers: the errors that an edit introduced, and the `lsp` tool."""

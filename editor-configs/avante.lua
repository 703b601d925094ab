-- acp-agent for avante.nvim. Merge this into your call of setup.

require("avante").setup({
  provider = "acp_agent",
  behaviour = { auto_approve_tool_permissions = false }, -- or avante allows every edit and command unasked
  session_recovery = { include_history_count = 1 }, -- or it repeats your last five prompts with each new one
  acp_providers = {
    acp_agent = {
      command = "acp-agent",
      args = {},
      -- avante passes on only PATH and what is listed here, so list everything: HOME, keys, proxies.
      env = vim.tbl_extend("force", vim.fn.environ(), {
        -- avante gives no name, and never answers a write to a file that has unsaved text. So work on the disk.
        ACP_AGENT_CLIENTS = vim.json.encode({ [""] = { reads = false, writes = false, one_option_per_kind = true } }),
      }),
    },
  },
})

-- Reload what the agent has changed. Neovim asks first if the buffer has unsaved text.
vim.api.nvim_create_autocmd("User", { pattern = "AvanteViewBufferUpdated", command = "checktime" })

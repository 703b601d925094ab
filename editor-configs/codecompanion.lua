-- acp-agent for CodeCompanion. Save this as lua/acp_agent.lua in Neovim's config folder, and add to your setup:
--
--   require("codecompanion").setup({
--     adapters = { acp = { acp_agent = require("acp_agent").adapter } },
--     interactions = { chat = { adapter = "acp_agent" } },
--   })
--
-- CodeCompanion reads from the disk but writes over the buffer, which loses unsaved text. For this adapter alone, the
-- module answers both requests from the buffer. The agent inherits Neovim's environment, keys included.

local COMMAND = "acp-agent"
local CLIENT_NAME = "CodeCompanion.nvim+acp-agent" -- tells the agent that it can trust our buffers
local NOT_FOUND = -32002

local M = {}

local function real_path(path)
  return vim.uv.fs_realpath(path) or vim.fs.normalize(path)
end

local function find_buffer(path)
  local wanted = real_path(path)
  return vim.iter(vim.api.nvim_list_bufs()):find(function(buffer)
    return vim.api.nvim_buf_is_loaded(buffer)
      and vim.bo[buffer].buftype == ""
      and real_path(vim.api.nvim_buf_get_name(buffer)) == wanted
  end)
end

local function run_in(buffer, command)
  vim.api.nvim_buf_call(buffer, function()
    vim.cmd(command)
  end)
end

local function lines_of(buffer)
  return vim.api.nvim_buf_get_lines(buffer, 0, -1, true)
end

local function read(buffer)
  if not vim.bo[buffer].modified and vim.o.autoread then
    vim.cmd("silent! checktime " .. buffer) -- a command may just have changed the file
  end
  vim.b[buffer].acp_agent_seen = vim.b[buffer].changedtick
  local text = table.concat(lines_of(buffer), "\n")
  return (text ~= "" and vim.bo[buffer].endofline) and text .. "\n" or text
end

-- Only the lines that differ are touched, so that marks, folds and the cursor stay where they are.
local function set_lines(buffer, lines)
  local diff = vim.text and vim.text.diff or vim.diff
  local old, new = table.concat(lines_of(buffer), "\n") .. "\n", table.concat(lines, "\n") .. "\n"
  local hunks = diff(old, new, { result_type = "indices" })
  for index = #hunks, 1, -1 do
    local old_start, old_count, new_start, new_count = unpack(hunks[index])
    local first = old_count == 0 and old_start or old_start - 1
    local replacement = vim.list_slice(lines, new_start, new_start + new_count - 1)
    vim.api.nvim_buf_set_lines(buffer, first, first + old_count, true, replacement)
  end
end

local function write(buffer, text)
  local options = vim.bo[buffer]
  if options.modified and vim.b[buffer].acp_agent_seen ~= vim.b[buffer].changedtick then
    error("its buffer has unsaved text that was not read. Ask the user to save it, then read it again.", 0)
  end
  local ends_line = vim.endswith(text, "\n")
  run_in(buffer, "let &l:undolevels = &l:undolevels") -- so that `u` takes back this edit and not the typing before it
  set_lines(buffer, vim.split(ends_line and text:sub(1, -2) or text, "\n", { plain = true }))
  local fixendofline = options.fixendofline
  options.endofline, options.fixendofline = ends_line, false
  local saved, problem = pcall(run_in, buffer, "silent write! ++p")
  options.fixendofline = fixendofline
  if not saved then
    error(problem, 0)
  end
end

local function answer_read(connection, id, params)
  local buffer = find_buffer(params.path)
  if buffer then
    connection:send_result(id, { content = read(buffer) })
  else
    connection:send_error(id, "Not open in Neovim", NOT_FOUND) -- the agent then uses the disk
  end
end

local function answer_write(connection, id, params, stock)
  local buffer = find_buffer(params.path)
  if not buffer then
    return stock(connection, id, params)
  end
  local written, problem = pcall(write, buffer, params.content)
  if written then
    connection:send_result(id, vim.empty_dict())
  else
    connection:send_error(id, tostring(problem))
  end
end

local function is_ours(adapter)
  return vim.tbl_get(adapter or {}, "parameters", "clientInfo", "name") == CLIENT_NAME
end

-- False if this version of CodeCompanion has no such methods to wrap.
local function serve_buffers()
  local Connection = require("codecompanion.acp")
  local answers = { handle_fs_read_text_file_request = answer_read, handle_fs_write_file_request = answer_write }
  if not (Connection.handle_fs_read_text_file_request and Connection.handle_fs_write_file_request) then
    return false
  end
  for method, answer in pairs(answers) do
    local stock = Connection[method]
    Connection[method] = function(connection, id, params)
      return (is_ours(connection.adapter) and answer or stock)(connection, id, params, stock)
    end
  end
  return true
end

-- CodeCompanion would put a cancelled prompt in front of the next one, and the model would carry it out after all.
local function forget_cancelled_prompts()
  vim.api.nvim_create_autocmd("User", {
    pattern = "CodeCompanionChatStopped",
    callback = function(event)
      local chat = require("codecompanion").buf_get_chat(event.data.bufnr)
      if chat and chat.current_request and is_ours(chat.adapter) then
        chat:label_sent_items()
      end
    end,
  })
end

local function uri_of(path)
  return vim.uri_from_fname(vim.fn.fnamemodify(path, ":p"))
end

local function resource(uri, text)
  return { type = "resource", resource = { uri = uri, text = text } }
end

-- CodeCompanion sends its context as text ahead of the prompt, where it would hide a slash command, and of a file it
-- sends only the name. Here both become attachments after the prompt.
local function form_messages(adapter, messages, capabilities)
  local stock = require("codecompanion.adapters.acp.helpers").form_messages
  local words, attachments = {}, {}
  for _, message in ipairs(messages) do
    local block = stock(adapter, { message }, capabilities)[1]
    local context, tag = message.context or {}, vim.tbl_get(message, "_meta", "tag")
    local rules = (context.id or ""):match("^<rules>(.+)</rules>$")
    if not (block and block.type == "text") then
      attachments[#attachments + 1] = block
    elseif tag == "file" or tag == "buffer" then
      table.insert(attachments, { type = "resource_link", uri = uri_of(context.path), name = context.path })
    elseif not rules then
      table.insert(words, block)
    elseif uri_of(rules) ~= uri_of("AGENTS.md") then -- the agent reads that one itself
      table.insert(attachments, resource(uri_of(rules), block.text))
    end
  end
  while #words > 1 and vim.startswith(words[#words].text, "/") do
    table.insert(attachments, resource("codecompanion:context", table.remove(words, 1).text))
  end
  return vim.list_extend(words, attachments)
end

local serves_buffers

function M.adapter()
  if serves_buffers == nil then
    serves_buffers = serve_buffers()
    forget_cancelled_prompts()
  end
  return {
    name = "acp_agent",
    formatted_name = "ACP Agent",
    type = "acp",
    roles = { llm = "assistant", user = "user" },
    opts = { vision = true },
    commands = { default = { COMMAND } },
    defaults = { mcpServers = {}, timeout = 20000 },
    parameters = {
      protocolVersion = 1,
      clientCapabilities = { fs = { readTextFile = true, writeTextFile = true } },
      -- Under the stock name the agent leaves buffers alone and works on the disk.
      clientInfo = { name = serves_buffers and CLIENT_NAME or "CodeCompanion.nvim", version = "1" },
    },
    handlers = {
      -- Keys come from the environment or from `acp-agent setup`; without this, CodeCompanion would try to sign in.
      auth = function()
        return true
      end,
      form_messages = form_messages,
    },
  }
end

return M

-- acp-agent for CodeCompanion. Save this as lua/acp_agent.lua in Neovim's config folder, and add to your setup:
--
--   require("codecompanion").setup({
--     adapters = { acp = { acp_agent = require("acp_agent").adapter } },
--     interactions = { chat = { adapter = "acp_agent" } },
--   })
--
-- The module serves the agent's reads and writes from the buffer, so that unsaved text is kept, and marks the agent's
-- changes there for review (:AcpAgentReview). Other adapters are not affected.

local COMMAND = "acp-agent"
local CLIENT_NAME = "CodeCompanion.nvim+acp-agent"
local NOT_FOUND = -32002
local OURS, WAIT_MS, PAUSE_MS = "_acp-agent/", 60000, 30
local SETTLE_MS, MAX_CHECKED, MAX_REPORTED_BYTES = 300, 10, 1000000
local ACTIVE_FILE = "neovim:///active-file-and-cursor-line/"

local M = {}

-- Bound only in a buffer with hunks. The first two are also CodeCompanion's keys for a permission request.
M.keys = { keep = "g2", reject = "g3", ["reject-because"] = "g4", change = "g5", next = "]h", previous = "[h" }

-- Whether the file that you were last in, or its selection, goes with a message, and the chat's key that removes it.
M.attach_active_file, M.detach_key = true, "g-"

local autocommands = vim.api.nvim_create_augroup("acp_agent", {})

local function on(events, callback, pattern)
  vim.api.nvim_create_autocmd(events, { group = autocommands, pattern = pattern, callback = callback })
end

-- Buffers.

-- The file may be new or deleted.
local function real_path(path)
  local real = vim.uv.fs_realpath(path)
  local folder = not real and vim.uv.fs_realpath(vim.fs.dirname(path))
  return vim.fs.normalize(real or folder and vim.fs.joinpath(folder, vim.fs.basename(path)) or path)
end

local function name_of(buffer)
  return vim.api.nvim_buf_get_name(buffer)
end

local function is_file(buffer)
  return vim.api.nvim_buf_is_loaded(buffer) and vim.bo[buffer].buftype == "" and name_of(buffer) ~= ""
end

local function file_buffers()
  return vim.iter(vim.api.nvim_list_bufs()):filter(is_file)
end

local function find_buffer(path)
  local wanted = real_path(path)
  return file_buffers():find(function(buffer) return real_path(name_of(buffer)) == wanted end)
end

local function run_in(buffer, command)
  vim.api.nvim_buf_call(buffer, function()
    vim.cmd(command)
  end)
end

local function lines_of(buffer)
  return vim.api.nvim_buf_get_lines(buffer, 0, -1, true)
end

local function text_of(buffer)
  local text = table.concat(lines_of(buffer), "\n")
  return (text ~= "" and vim.bo[buffer].endofline) and text .. "\n" or text
end

-- A command may just have changed the file. Of one that was missing, `:checktime` would ask a question.
local function reload(buffer)
  if not vim.bo[buffer].modified and vim.o.autoread then
    local has_appeared = vim.fn.getfsize(name_of(buffer)) > 1 and text_of(buffer) == ""
    run_in(buffer, has_appeared and "silent! edit!" or "silent! checktime " .. buffer)
  end
end

-- One undoable change. Only the lines that differ are touched, so that marks, folds and the cursor stay in place.
local function set_lines(buffer, lines)
  run_in(buffer, "let &l:undolevels = &l:undolevels") -- so that `u` does not also undo the typing before it
  local diff = vim.text and vim.text.diff or vim.diff
  local old, new = table.concat(lines_of(buffer), "\n") .. "\n", table.concat(lines, "\n") .. "\n"
  for range in vim.iter(diff(old, new, { result_type = "indices" })):rev() do
    local old_start, old_count, new_start, new_count = unpack(range)
    local at, added = old_start - math.min(old_count, 1), vim.list_slice(lines, new_start, new_start + new_count - 1)
    vim.api.nvim_buf_set_lines(buffer, at, at + old_count, true, added)
  end
end

local is_deciding, is_writing = false, false

-- Formatting on save would trim what the user is typing, and would format again what a Reject has just restored.
local function write(buffer, text)
  local options = vim.bo[buffer]
  if options.modified and vim.b[buffer].acp_agent_seen ~= vim.b[buffer].changedtick then
    error("its buffer has unsaved text that was not read. Ask the user to save it, then read it again.", 0)
  end
  local fixendofline, eventignore = options.fixendofline, vim.o.eventignore
  local skips_formatting, ends_line = options.modified or is_deciding, vim.endswith(text, "\n")
  set_lines(buffer, vim.split(ends_line and text:sub(1, -2) or text, "\n", { plain = true }))
  options.endofline, options.fixendofline = ends_line, false
  vim.opt.eventignore:append(skips_formatting and { "BufWritePre" } or {})
  local saved, problem = pcall(run_in, buffer, "silent write! ++p")
  options.fixendofline, vim.o.eventignore = fixendofline, eventignore
  if not saved then
    error(problem, 0)
  end
end

-- `owner` is a chat, or a part of one.
local function is_ours(owner)
  return vim.tbl_get(owner.adapter and owner or owner.chat or {}, "adapter", "parameters", "clientInfo", "name") == CLIENT_NAME
end

-- The agent, through one of our chats.

local function find_chat()
  local codecompanion = require("codecompanion")
  local chats = vim.tbl_map(codecompanion.buf_get_chat, vim.api.nvim_list_bufs())
  return vim.iter(vim.list_extend({ codecompanion.last_chat() }, vim.tbl_values(chats))):find(is_ours)
end

local function open_chat()
  return find_chat() or require("codecompanion").chat({ params = { adapter = "acp_agent" }, hidden = true })
end

local function is_connected(chat)
  return chat and chat.acp_connection and chat.acp_connection:is_connected()
end

local awaited, requests = {}, 0 -- CodeCompanion would take the error of a request of its own for the prompt's

-- With no callback it waits for the result, so that keys which are typed ahead act on what is pending by then.
local function request(method, params, callback)
  local chat, response = open_chat(), nil
  if vim.wait(WAIT_MS, function() return is_connected(chat) end, 5) then
    requests, params.sessionId = requests + 1, chat.acp_connection.session_id
    local message = { jsonrpc = "2.0", id = "review-" .. requests, method = OURS .. method, params = params }
    awaited[message.id] = callback or function(given) response = given end
    chat.acp_connection:write_message(vim.json.encode(message) .. "\n")
    vim.wait(WAIT_MS, function() return callback or response or not is_connected(chat) end, 5)
  end
  local problem = vim.tbl_get(response or {}, "error", "message") or "The agent did not answer."
  return callback or response and response.result or error(problem, 0)
end

-- A message that the user has begun in the chat must not go with another. It comes back when that is answered.
local function set_draft_aside(chat)
  local lines, first = lines_of(chat.bufnr), chat.header_line + 1
  while lines[first] and (lines[first] == "" or lines[first] == "> Context:" or vim.startswith(lines[first], "> - ")) do
    first = first + 1
  end
  if not lines[first] then
    return
  end
  vim.api.nvim_buf_set_lines(chat.bufnr, first - 1, -1, true, { "" })
  on("User", function(event)
    if event.data.bufnr == chat.bufnr then
      chat:add_buf_message({ role = "user", content = table.concat(lines, "\n", first) })
      return true -- only once
    end
  end, "CodeCompanionChatDone")
end

-- `prepare` adds what goes with the text.
local function send(text, prepare)
  local chat, window = open_chat(), vim.api.nvim_get_current_win()
  if chat.current_request then
    error("The agent is busy. Wait for it, or cancel with q in the chat.", 0)
  end
  prepare(chat)
  chat.ui:open()
  vim.api.nvim_set_current_win(window)
  set_draft_aside(chat)
  chat:add_buf_message({ role = "user", content = text })
  chat:submit()
end

-- Review. The agent knows what is pending, and carries out decisions. This only draws what it lists.

local namespace = vim.api.nvim_create_namespace("acp_agent")
local pending = {} -- by real path. A file whose hunks have gone is false, since they may come back
local displaced_keys = {} -- by buffer

local function count_hunks()
  return vim.iter(pairs(pending)):fold(0, function(sum, _, file) return sum + (file and #file.hunks or 0) end)
end

local function lines_in(text)
  return text == "" and {} or vim.split(text:gsub("\n$", ""), "\n", { plain = true })
end

local function set_keys(buffer, has_hunks)
  vim.api.nvim_buf_call(buffer, function()
    if has_hunks and not displaced_keys[buffer] then
      displaced_keys[buffer] = {}
      for action, key in pairs(M.keys) do
        displaced_keys[buffer][key] = vim.fn.maparg(key, "n", false, true)
        vim.keymap.set("n", key, "<Cmd>AcpAgentReview " .. action .. "<CR>", { buffer = 0, desc = "Hunk: " .. action })
      end
    elseif not has_hunks then
      for key, displaced in pairs(displaced_keys[buffer] or {}) do
        pcall(vim.keymap.del, "n", key, { buffer = 0 })
        if displaced.buffer == 1 then
          vim.fn.mapset(displaced)
        end
      end
      displaced_keys[buffer] = nil
    end
  end)
end

local function draw(buffer, file)
  local hunks, keys = file and file.hunks or {}, M.keys
  set_keys(buffer, file ~= nil and count_hunks() > 0) -- after a file's last hunk, they go on to the next file
  vim.api.nvim_buf_clear_namespace(buffer, namespace, 0, -1)
  local count, tab = vim.api.nvim_buf_line_count(buffer), (" "):rep(vim.bo[buffer].tabstop)
  local actions = ("%s keep  %s reject  %s with a reason  %s change  %s next")
    :format(keys.keep, keys.reject, keys["reject-because"], keys.change, keys.next)
  local top = 0 -- lines above the first one
  for index, hunk in ipairs(hunks) do
    local at, marked, group = hunk.line - 1, #lines_in(hunk.added), "AcpAgentAdded"
    local removed = lines_in(hunk.removed)
    local about = hunk.note or hunk.cell and "Cell " .. hunk.cell + 1 or file.status == "deleted" and "Deleted"
    if file.status == "deleted" and text_of(buffer) ~= "" then -- it is still open
      removed, marked, group = {}, count, "AcpAgentRemoved"
    elseif hunk.cell then
      marked = 0
    end
    local hint = ("%d/%d  %s%s"):format(index, #hunks, about and about .. "  " or "", actions)
    local above = { { { hint, "AcpAgentHint" } } }
    for _, line in ipairs(removed) do
      table.insert(above, { { line:gsub("\t", tab) .. (" "):rep(vim.o.columns), "AcpAgentRemoved" } })
    end
    local place = { virt_lines = above, virt_lines_above = at < count }
    vim.api.nvim_buf_set_extmark(buffer, namespace, math.min(at, count - 1), 0, place)
    if marked > 0 and at + marked <= count then
      vim.api.nvim_buf_set_extmark(buffer, namespace, at, 0, { end_row = at + marked - 1, line_hl_group = group })
    end
    top = top + (at == 0 and #above or 0)
  end
  for _, window in ipairs(top > 0 and vim.fn.win_findbuf(buffer) or {}) do
    vim.api.nvim_win_call(window, function() -- or they would be scrolled out of view
      vim.fn.winrestview(vim.fn.line("w0") == 1 and { topfill = top } or vim.empty_dict())
    end)
  end
end

-- It exists while the folder has hunks, so that only then is the agent started with Neovim.
local function reminder()
  return vim.fs.joinpath(vim.fn.stdpath("state"), "acp_agent-" .. vim.fn.sha256(vim.fn.getcwd()):sub(1, 16))
end

local is_following = false -- until the agent has something to show, it is not asked
local lists, is_listing = 0, false
local due = { all = 0 } -- the paths to list again, each with the number of lists that began too early for it

-- Lists what is due, and draws the answer. With `on_drawn` it does not wait for that.
local function list(on_drawn)
  lists, is_following, is_listing = lists + 1, true, on_drawn ~= nil
  local texts, ticks, number, paths = vim.empty_dict(), {}, lists, not due.all and vim.tbl_keys(due) or nil
  file_buffers():each(function(buffer)
    if due.all or due[real_path(name_of(buffer))] then
      reload(buffer)
      ticks[buffer] = vim.b[buffer].changedtick
      texts[name_of(buffer)] = vim.bo[buffer].modified and text_of(buffer) or nil
    end
  end)
  local function show(result)
    for path, since in pairs(due) do
      due[path] = since >= number and since or nil
    end
    for _, path in ipairs(paths or vim.tbl_keys(pending)) do
      pending[path] = pending[path] and false
    end
    for _, file in ipairs(result.files) do
      pending[real_path(file.path)] = file
    end
    for buffer, tick in pairs(ticks) do
      if vim.api.nvim_buf_is_loaded(buffer) and vim.b[buffer].changedtick == tick then
        draw(buffer, pending[real_path(name_of(buffer))])
      end
    end
    if count_hunks() > 0 then
      vim.fn.mkdir(vim.fn.stdpath("state"), "p")
      vim.fn.writefile({}, reminder(), "S")
    else
      vim.fn.delete(reminder())
      vim.iter(vim.tbl_keys(displaced_keys)):each(function(buffer) set_keys(buffer, false) end)
    end
  end
  local params = { paths = paths, texts = texts }
  if not on_drawn then
    return show(request("review/list", params))
  end
  request("review/list", params, function(response)
    if lists == number then -- or a later list has overtaken it
      is_listing = false
      if response.result then
        show(response.result)
        on_drawn()
      end
    end
  end)
end

-- The file in front is always listed, since a key that was typed ahead may have changed it.
local function list_now()
  if is_file(0) then
    due[real_path(name_of(0))] = lists
  end
  list()
end

local timer, is_prompt_done = vim.uv.new_timer(), false

-- Without paths, everything. Keys that come in a burst, or while a list is awaited, cause one more list.
local function refresh(paths)
  for _, path in ipairs(paths and vim.tbl_map(real_path, paths) or { "all" }) do
    due[path] = lists
  end
  timer:start(PAUSE_MS, 0, vim.schedule_wrap(function()
    return is_following and not is_listing and next(due) and is_connected(find_chat()) and list(function()
      if is_prompt_done and not due.all and count_hunks() > 0 then
        vim.notify(("%d %s to review: :AcpAgentReview"):format(count_hunks(), count_hunks() == 1 and "hunk" or "hunks"))
      end
      is_prompt_done = is_prompt_done and due.all ~= nil
      refresh({})
    end)
  end))
end

-- Every hunk as a quickfix item, in the order of the paths.
local function all_hunks()
  local items, lengths = {}, {}
  file_buffers():each(function(buffer) lengths[real_path(name_of(buffer))] = vim.api.nvim_buf_line_count(buffer) end)
  for path, file in vim.spairs(pending) do
    for _, hunk in ipairs(file and file.hunks or {}) do
      local added, removed = lines_in(hunk.added), lines_in(hunk.removed)
      local text = hunk.note or ("+%d -%d  %s"):format(#added, #removed, added[1] or removed[1] or "")
      local line = math.min(hunk.line, lengths[path] or hunk.line)
      table.insert(items, { filename = path, lnum = line, text = text, user_data = { id = hunk.id, lines = #added } })
    end
  end
  return items
end

local function jump(step)
  list_now()
  local items, path, line = all_hunks(), real_path(name_of(0)), vim.fn.line(".")
  local ordered = step > 0 and items or vim.iter(items):rev():totable()
  local target = vim.iter(ordered):find(function(item)
    local is_file_ahead = vim.bo.buftype == "" and (item.filename > path) == (step > 0)
    return item.filename == path and (item.lnum - line) * step > 0 or item.filename ~= path and is_file_ahead
  end) or ordered[1]
  if not target then
    return vim.notify("There are no hunks to review.")
  end
  if vim.bo.buftype ~= "" then -- the chat keeps its window
    local window = vim.iter(vim.api.nvim_tabpage_list_wins(0)):find(function(each)
      return vim.bo[vim.api.nvim_win_get_buf(each)].buftype == ""
    end)
    vim.cmd(window and "call win_gotoid(" .. window .. ")" or "vsplit")
  end
  local buffer = find_buffer(target.filename) or vim.fn.bufadd(target.filename)
  vim.bo[buffer].buflisted = true
  vim.cmd(("hide buffer %d | normal! %dG"):format(buffer, target.lnum))
  draw(buffer, pending[target.filename])
end

-- A hunk of lines goes before one about the whole file, which is at the first line too.
local function hunk_at_cursor()
  local path, line = real_path(name_of(0)), vim.fn.line(".")
  list_now()
  local file = pending[path] or {}
  local found = vim.iter(all_hunks()):filter(function(item)
    local is_inside = item.lnum <= line and line < item.lnum + math.max(item.user_data.lines, 1)
    return item.filename == path and (is_inside or file.status == "deleted")
  end):totable()
  local item = file.kind == "text" and found[#found] or found[1]
  return item and item.user_data.id or error("No hunk is here. " .. M.keys.next .. " goes to the next one.", 0)
end

local function decide(params)
  local before, typed, reasons = vim.tbl_extend("force", {}, pending), {}, {}
  is_deciding = true
  local answered, result = pcall(request, "review/decide", params)
  is_deciding = false
  for _, left in ipairs(answered and result.left or error(result, 0)) do
    local name = left.path and vim.fn.fnamemodify(left.path, ":.") .. ": " or ""
    table.insert(left.mixed and typed or reasons, left.mixed and left.hunk or name .. left.reason)
  end
  for path, file in pairs(before) do -- a new file that was rejected leaves an empty buffer
    local buffer = file and file.status ~= "deleted" and not vim.uv.fs_stat(path) and find_buffer(path)
    if buffer then
      run_in(buffer, "silent! edit!")
    end
  end
  list_now()
  if #reasons > 0 then
    vim.notify(table.concat(reasons, "\n"), vim.log.levels.WARN)
  end
  local question = "You have typed in the agent's lines. Reject them with your typing? /restore keeps it."
  if #typed > 0 and vim.fn.confirm(question, "&Reject\n&Leave", 2) == 1 then
    decide({ decision = "reject", hunks = typed, force = true, comment = params.comment })
  end
end

local function reporting_errors(action)
  return function(...)
    xpcall(action, function(problem) vim.notify(tostring(problem), vim.log.levels.WARN) end, ...)
  end
end

local function with_words(words, prompt, action)
  local go_on = reporting_errors(function(typed) return typed and typed:match("%S") and action(typed) end)
  if words ~= "" then
    return go_on(words)
  end
  vim.ui.input({ prompt = prompt }, go_on)
end

-- Each is given the words after its name.
local ACTIONS = {
  next = function() jump(1) end,
  previous = function() jump(-1) end,
  list = function()
    refresh()
    list_now()
    vim.fn.setqflist({}, " ", { title = "ACP Agent's hunks", items = all_hunks() })
    vim.cmd.copen()
  end,
  ["reject-because"] = function(words)
    local hunks = { hunk_at_cursor() }
    with_words(words, "Reject because: ", function(reason)
      decide({ decision = "reject", hunks = hunks, comment = reason })
    end)
  end,
  change = function(words)
    local hunks = { hunk_at_cursor() }
    with_words(words, "Change this: ", function(instruction)
      send(instruction, function() decide({ decision = "change", hunks = hunks }) end)
    end)
  end,
}
for _, decision in ipairs({ "keep", "reject" }) do
  for _, scope in ipairs({ "", "-file", "-all" }) do
    ACTIONS[decision .. scope] = function(words)
      local hunks, paths = scope == "" and { hunk_at_cursor() } or nil, scope == "-file" and { name_of(0) } or nil
      decide({ decision = decision, comment = words, hunks = hunks, paths = paths })
    end
  end
end

local function edit_range(command)
  if not is_file(0) then
    error("AcpAgentEdit works in a file.", 0)
  end
  local first, last = command.line1, command.line2
  local uri = ("%s#L%d:%d"):format(vim.uri_from_bufnr(0), first, last)
  local selection = { role = "user", content = table.concat(vim.fn.getline(first, last), "\n") }
  local place = ("lines %d to %d of %s"):format(first, last, vim.fn.expand("%:."))
  with_words(command.args, "Edit with the agent: ", function(instruction)
    send(("Edit %s: %s"):format(place, instruction), function(chat)
      chat:add_message(selection, { visible = false, _meta = { uri = uri } })
    end)
  end)
end

-- DiffDelete is meant for filler lines, and in many colour schemes text in it cannot be read.
local function define_highlights()
  local red = vim.o.background == "dark" and { "#5a1e26", 52 } or { "#f8cfd3", 224 }
  vim.api.nvim_set_hl(0, "AcpAgentRemoved", { bg = red[1], ctermbg = red[2], default = true })
  vim.api.nvim_set_hl(0, "AcpAgentAdded", { link = "DiffAdd", default = true })
  vim.api.nvim_set_hl(0, "AcpAgentAttached", { link = "Special", default = true })
  vim.api.nvim_set_hl(0, "AcpAgentHint", { link = "Comment", default = true })
end

local function set_up_review()
  define_highlights()
  on("ColorScheme", define_highlights)
  local names = vim.fn.sort(vim.tbl_keys(ACTIONS))
  vim.api.nvim_create_user_command("AcpAgentReview", reporting_errors(function(command)
    local action = ACTIONS[command.fargs[1] or "next"] or error("Use one of: " .. table.concat(names, ", "), 0)
    action(command.args:match("^%S*%s*(.*)"))
  end), {
    nargs = "*",
    desc = "Keep or reject the agent's changes",
    complete = function(typed)
      return vim.fn.filter(vim.deepcopy(names), "stridx(v:val, " .. vim.fn.string(typed) .. ") == 0")
    end,
  })
  local about = { nargs = "*", range = true, desc = "Have the agent edit these lines" }
  vim.api.nvim_create_user_command("AcpAgentEdit", reporting_errors(edit_range), about)
  on({ "BufWinEnter", "BufWritePost", "FileChangedShellPost", "InsertLeave", "TextChanged" }, function(event)
    local path = is_following and is_file(event.buf) and real_path(name_of(event.buf))
    if path and (pending[path] ~= nil or event.event:match("^[BF]")) then
      refresh({ path })
    end
  end)
  on({ "FocusGained", "ShellCmdPost", "TermLeave" }, function() refresh() end)
  on("BufUnload", function(event) set_keys(event.buf, false) end)
  on("User", function(event)
    is_prompt_done = event.match == "CodeCompanionChatDone"
    is_listing = is_listing and is_prompt_done -- a new agent does not answer what the last one was asked
    refresh()
  end, { "CodeCompanionACPSessionPost", "CodeCompanionChatDone" })
  vim.schedule(function()
    is_following = vim.uv.fs_stat(reminder()) ~= nil and #vim.api.nvim_list_uis() > 0
    return is_following and open_chat()
  end)
end

-- What the editor knows: unsaved files, errors and saves.

local function answer_unsaved(_, respond)
  respond(file_buffers():map(function(buffer)
    return vim.bo[buffer].modified and { path = name_of(buffer) } or nil
  end):totable())
end

-- A server that names no filetypes, such as one for completion, does not count.
local function has_server(filetype)
  local configs = vim.tbl_map(function(client) return client.config end, vim.lsp.get_clients())
  for _, config in ipairs(vim.lsp.get_configs and vim.lsp.get_configs({ enabled = true }) or {}) do
    configs[#configs + 1] = (type(config.cmd) ~= "table" or vim.fn.executable(config.cmd[1]) == 1) and config or nil
  end
  return vim.iter(configs):any(function(config) return vim.list_contains(config.filetypes or {}, filetype) end)
end

-- A server checks only loaded files.
local function load_for_check(path)
  local buffer = find_buffer(path)
  if vim.uv.fs_stat(path) and has_server(buffer and vim.bo[buffer].filetype or vim.filetype.match({ filename = path })) then
    buffer = buffer or vim.fn.bufadd(path)
    return pcall(vim.fn.bufload, buffer) and buffer or nil
  end
end

local function files_with_errors()
  local files = {}
  file_buffers():each(function(buffer)
    local file = { path = name_of(buffer), version = vim.b[buffer].changedtick, diagnostics = {} }
    files[buffer], file.checked = file, #vim.lsp.get_clients({ bufnr = buffer }) > 0 and has_server(vim.bo[buffer].filetype)
  end)
  for _, found in ipairs(vim.diagnostic.get(nil, { severity = vim.diagnostic.severity.ERROR })) do
    local buffer, name = found.bufnr, vim.api.nvim_buf_is_valid(found.bufnr) and name_of(found.bufnr) or ""
    if vim.fn.isabsolutepath(name) == 1 and vim.bo[buffer].buftype == "" then
      local line = vim.api.nvim_buf_get_lines(buffer, found.lnum, found.lnum + 1, false)[1]
      local start = { line = found.lnum, character = line and vim.str_utfindex(line, "utf-16", found.col, false) or found.col }
      files[buffer] = files[buffer] or { path = name, diagnostics = {} }
      table.insert(files[buffer].diagnostics, { range = { start = start }, message = found.message, code = found.code })
    end
  end
  return vim.tbl_values(files)
end

-- Some servers answer only when asked, and Neovim asks only for the current buffer. `asked` grows as servers attach.
local function pull_diagnostics(asked)
  local refresh_all = vim.lsp.handlers["workspace/diagnostic/refresh"]
  for _, client in ipairs(refresh_all and vim.lsp.get_clients({ method = "textDocument/diagnostic" }) or {}) do
    if asked[client.id] ~= vim.tbl_count(client.attached_buffers) then
      asked[client.id] = vim.tbl_count(client.attached_buffers)
      refresh_all(nil, nil, { client_id = client.id })
    end
  end
end

local function answer_diagnostics(params, respond)
  local checked, asked, heard_at, deadline = {}, {}, 0, vim.uv.now() + params.waitMs
  for index, path in vim.iter(params.changed):rev():enumerate() do
    local buffer = index <= MAX_CHECKED and load_for_check(path)
    if buffer then
      checked[buffer] = true
    end
  end
  if not next(checked) then
    return respond(files_with_errors())
  end
  vim.iter(pairs(checked)):each(reload)
  local awaiting = vim.deepcopy(checked)
  local listener = vim.api.nvim_create_autocmd("DiagnosticChanged", {
    callback = function(event) awaiting[event.buf], heard_at = nil, vim.uv.now() end,
  })
  local function poll()
    if vim.uv.now() < deadline and (next(awaiting) or vim.uv.now() < heard_at + SETTLE_MS) then
      pull_diagnostics(asked)
      return vim.defer_fn(poll, PAUSE_MS)
    end
    vim.api.nvim_del_autocmd(listener)
    respond(files_with_errors())
  end
  poll()
end

local EDITOR_METHODS = { [OURS .. "editor/unsaved"] = answer_unsaved, [OURS .. "editor/diagnostics"] = answer_diagnostics }

-- Each chat has an agent of its own, and any of them may be running a command.
local function report_save(event)
  local buffer, codecompanion = event.buf, package.loaded.codecompanion
  if not codecompanion or is_writing or real_path(event.match) ~= real_path(name_of(buffer)) then
    return
  end
  for _, chat in pairs(vim.tbl_map(codecompanion.buf_get_chat, vim.api.nvim_list_bufs())) do
    if is_ours(chat) and is_connected(chat) then
      local text = vim.fn.getfsize(event.match) <= MAX_REPORTED_BYTES and text_of(buffer) or nil
      chat.acp_connection:send_notification(OURS .. "editor/saved", { path = event.match, text = text })
    end
  end
end

-- The active file, or its selection, goes with a message for as long as the chat shows it.

local chip_namespace = vim.api.nvim_create_namespace("acp_agent_active_file")
local active, selection, removed, chip -- `active` is the last place in a file, and `chip` is that once it is shown

local function note_selection()
  local first, last = vim.fn.line("'<"), vim.fn.line("'>")
  selection = { first = first, last = last, state = { vim.fn.bufnr(), vim.b.changedtick, vim.fn.getpos(".") } }
end

-- A selection counts until the cursor moves or the text changes.
local function note_place()
  if not is_file(0) then
    return
  end
  local path, name = name_of(0), vim.fn.expand("%:.")
  active = { path = path, label = name, uri = ACTIVE_FILE .. vim.uri_encode(name), text = path .. ":" .. vim.fn.line(".") }
  local first, last = vim.fn.line("v"), vim.fn.line(".")
  if not vim.fn.mode():match("^[vV\22]") then
    if not (selection and vim.deep_equal(selection.state, { vim.fn.bufnr(), vim.b.changedtick, vim.fn.getpos(".") })) then
      return
    end
    first, last = selection.first, selection.last
  end
  first, last = math.min(first, last), math.max(first, last)
  active.label, active.text = ("%s:%d-%d"):format(name, first, last), table.concat(vim.fn.getline(first, last), "\n")
  active.uri = ("%s#L%d:%d"):format(vim.uri_from_bufnr(0), first, last)
end

local function hide_chip()
  if chip and vim.api.nvim_buf_is_valid(chip.buffer) then
    vim.api.nvim_buf_clear_namespace(chip.buffer, chip_namespace, 0, -1)
  end
  chip = nil
end

-- Only once the agent has said that the file is neither secret nor denied.
local function show_chip()
  hide_chip()
  local buffer, place = vim.api.nvim_get_current_buf(), active
  local chat = vim.bo.filetype == "codecompanion" and require("codecompanion").buf_get_chat(buffer)
  if not (M.attach_active_file and place and place.label ~= removed and is_connected(chat) and is_ours(chat)) then
    return
  end
  request("chat/may_attach", { path = place.path }, function(response)
    local is_current = place == active and buffer == vim.api.nvim_get_current_buf() and not chat.current_request
    if is_current and vim.tbl_get(response, "result", "allowed") then
      hide_chip()
      chip, removed = { buffer = buffer, place = place }, nil
      local line = { { "+ " .. place.label, "AcpAgentAttached" }, { "  " .. M.detach_key .. " removes", "AcpAgentHint" } }
      local row = math.min(chat.header_line, vim.api.nvim_buf_line_count(buffer)) - 1
      vim.api.nvim_buf_set_extmark(buffer, chip_namespace, row, 0, { virt_lines = { line } })
      vim.keymap.set("n", M.detach_key, function()
        removed = place.label
        hide_chip()
      end, { buffer = buffer, desc = "Do not send the active file" })
    end
  end)
end

local function set_up_editor_state()
  on("BufWritePost", report_save)
  on("ModeChanged", note_selection, "[vV\22]*:[^vV\22]*")
  on("BufLeave", note_place)
  on("BufLeave", hide_chip)
  on("BufEnter", vim.schedule_wrap(show_chip))
  on("User", vim.schedule_wrap(show_chip), { "CodeCompanionACPSessionPost", "CodeCompanionChatDone", "CodeCompanionACPChatRestored" })
end

-- The adapter.

local function answer_read(_, connection, id, params)
  local buffer = find_buffer(params.path)
  if buffer then
    reload(buffer)
    vim.b[buffer].acp_agent_seen = vim.b[buffer].changedtick
    connection:send_result(id, { content = text_of(buffer) })
  else
    connection:send_error(id, "Not open in Neovim", NOT_FOUND) -- the agent then uses the disk
  end
end

local function answer_write(stock, connection, id, params)
  local buffer = find_buffer(params.path)
  if not buffer then
    return stock(connection, id, params)
  end
  is_writing = true
  local written, problem = pcall(write, buffer, params.content)
  is_writing = false
  if written then
    connection:send_result(id, { _meta = { ['acp-agent'] = { formatted = text_of(buffer) } } })
  else
    connection:send_error(id, tostring(problem))
  end
end

local function on_message(stock, connection, message)
  if EDITOR_METHODS[message.method] then
    return EDITOR_METHODS[message.method](message.params, function(files)
      connection:send_result(message.id, { files = files })
    end)
  elseif message.method ~= OURS .. "review/changed" then
    return stock(connection, message)
  end
  is_following = true
  refresh(message.params.paths)
end

local function on_response(stock, connection, response)
  local callback = awaited[response.id]
  if vim.tbl_get(response, "result", "stopReason") == "cancelled" then
    response.result.stopReason = "end_turn" -- of any other reason CodeCompanion warns, and waits for Enter
  end
  if not callback then
    return stock(connection, response)
  end
  awaited[response.id] = nil
  callback(response)
end

-- CodeCompanion would drop what a cancelled command had printed, and send the prompt again in front of the next one.
-- So the agent gets to end the prompt itself. A second `q` does not wait for that.
local function stop(stock, chat)
  local running = chat.current_request
  if not (running and is_connected(chat)) then
    return stock(chat)
  elseif chat.acp_agent_cancelled == running then
    chat:label_sent_items()
    return stock(chat)
  end
  chat.acp_agent_cancelled = running
  chat.acp_connection:send_notification("session/cancel", { sessionId = chat.acp_connection.session_id })
end

local function close(stock, chat)
  chat.acp_agent_cancelled = chat.current_request
  return stock(chat)
end

-- CodeCompanion has a key for one option of each kind, and labels it with the kind. Other options get spare keys.
local function confirm(stock, chat, request)
  local first_of_kind, options, others = {}, {}, {}
  for _, option in ipairs(request.options) do
    table.insert(first_of_kind[option.kind] and others or options, option)
    first_of_kind[option.kind] = first_of_kind[option.kind] or option
  end
  request.options = options
  chat.acp_agent_question = { request = request, others = others, always = first_of_kind.allow_always }
  return stock(chat, request)
end

local function list_choices(stock, chat, prompt)
  local question = chat.acp_agent_question
  if question and question.request.id == prompt.id then
    for _, choice in ipairs(prompt.choices) do
      choice.label = choice.label == "Always accept" and question.always.name or choice.label
    end
    for index, option in ipairs(question.others) do
      local function callback()
        question.request.respond(option.optionId, false)
      end
      table.insert(prompt.choices, { keymap = "g" .. 4 + index, label = option.name, callback = callback })
    end
  end
  return stock(chat, prompt)
end

-- At each prompt, CodeCompanion would turn `\name` into `/name` throughout the chat, attached files included.
local function transform_commands(stock, handler, messages)
  return vim.tbl_map(function(message)
    local is_typed = vim.tbl_get(message, "opts", "visible") and not vim.tbl_get(message, "_meta", "sent")
    return is_typed and (message.content or ""):match("^%s*%p") and stock(handler, { message })[1] or message
  end, messages)
end

-- Wraps functions of a CodeCompanion module for our adapter alone. False if this version lacks one of them.
local function wrap(module_name, wrappers)
  local found, module = pcall(require, "codecompanion." .. module_name)
  for name in pairs(wrappers) do
    found = found and module[name] ~= nil
  end
  for name, wrapper in pairs(found and wrappers or {}) do
    local stock = module[name]
    module[name] = function(owner, ...)
      if is_ours(owner) then
        return wrapper(stock, owner, ...)
      end
      return stock(owner, ...)
    end
  end
  return found
end

-- Returns the profile to declare: it tells the agent what this editor can be trusted with.
local function set_up()
  local has_buffers = wrap("acp", {
    handle_fs_read_text_file_request = answer_read,
    handle_fs_write_file_request = answer_write,
  })
  local has_updates = wrap("acp", {
    handle_incoming_request_or_notification = on_message,
    store_rpc_response = on_response,
  }) and wrap("interactions.chat", { stop = stop, close = close })
  local has_options = wrap("interactions.chat.helpers.approval_prompt", { request = list_choices })
    and wrap("interactions.chat.acp.request_permission", { confirm = confirm })
  wrap("interactions.chat.acp.handler", { transform_acp_commands = transform_commands })
  if not (has_buffers and has_updates and has_options) then
    local advice = "Parts of acp_agent.lua do not work with this CodeCompanion. See `acp-agent config neovim`."
    vim.notify(advice, vim.log.levels.WARN)
  end
  return { reads = has_buffers, writes = has_buffers, one_option_per_kind = not has_options }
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
    elseif vim.tbl_get(message, "_meta", "uri") then -- from :AcpAgentEdit
      table.insert(attachments, resource(message._meta.uri, block.text))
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
  if chip and words[1] and not vim.startswith(words[#words].text, "/") then
    table.insert(attachments, resource(chip.place.uri, chip.place.text))
  end
  return vim.list_extend(words, attachments)
end

local profile

function M.adapter()
  profile = profile or set_up()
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
      clientInfo = { name = CLIENT_NAME, version = "2" },
      _meta = { ['acp-agent'] = { profile = profile, review = true, editor = true } }, -- `config` replaces it in double quotes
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

set_up_review()
set_up_editor_state()

return M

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

local M = {}

-- Bound only in a buffer with hunks. The first two are also CodeCompanion's keys for a permission request.
M.keys = { keep = "g2", reject = "g3", next = "]h", previous = "[h" }

-- Buffers.

local function real_path(path)
  local folder = vim.uv.fs_realpath(vim.fs.dirname(path)) -- the file may be new or deleted
  return vim.fs.normalize(vim.uv.fs_realpath(path) or folder and vim.fs.joinpath(folder, vim.fs.basename(path)) or path)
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

-- Each hunk has its `removed` and `added` lines, and in `old_at` and `new_at` the number of lines before it.
local function hunks_between(old, new)
  local function joined(lines)
    return #lines > 0 and table.concat(lines, "\n") .. "\n" or ""
  end
  local diff = vim.text and vim.text.diff or vim.diff
  return vim.tbl_map(function(range)
    local old_start, old_count, new_start, new_count = unpack(range)
    local old_at, new_at = old_start - math.min(old_count, 1), new_start - math.min(new_count, 1)
    local removed = vim.list_slice(old, old_at + 1, old_at + old_count)
    local added = vim.list_slice(new, new_at + 1, new_at + new_count)
    return { old_at = old_at, new_at = new_at, removed = removed, added = added }
  end, diff(joined(old), joined(new), { result_type = "indices" }))
end

-- One undoable change. Only the lines that differ are touched, so that marks, folds and the cursor stay in place.
local function set_lines(buffer, lines)
  run_in(buffer, "let &l:undolevels = &l:undolevels") -- so that `u` does not also undo the typing before it
  for hunk in vim.iter(hunks_between(lines_of(buffer), lines)):rev() do
    vim.api.nvim_buf_set_lines(buffer, hunk.old_at, hunk.old_at + #hunk.removed, true, hunk.added)
  end
end

local function save(buffer)
  local options = vim.bo[buffer]
  local fixendofline = options.fixendofline
  options.fixendofline = false
  local saved, problem = pcall(run_in, buffer, "silent write! ++p")
  options.fixendofline = fixendofline
  if not saved then
    error(problem, 0)
  end
end

local function write(buffer, text)
  if vim.bo[buffer].modified and vim.b[buffer].acp_agent_seen ~= vim.b[buffer].changedtick then
    error("its buffer has unsaved text that was not read. Ask the user to save it, then read it again.", 0)
  end
  local ends_line = vim.endswith(text, "\n")
  set_lines(buffer, vim.split(ends_line and text:sub(1, -2) or text, "\n", { plain = true }))
  vim.bo[buffer].endofline = ends_line
  save(buffer)
end

local function is_ours(adapter)
  return vim.tbl_get(adapter or {}, "parameters", "clientInfo", "name") == CLIENT_NAME
end

local function on_our_chat(event_name, callback)
  vim.api.nvim_create_autocmd("User", {
    pattern = event_name,
    callback = function(event)
      local chat = require("codecompanion").buf_get_chat(event.data.bufnr)
      if chat and is_ours(chat.adapter) then
        callback(chat)
      end
    end,
  })
end

-- Review: the agent's changes are marked in the buffer until the user keeps or rejects them.
--
-- Each changed file has a baseline, which is its text without the pending changes. Hunks are never stored: they are
-- the difference between the baseline and the buffer. Whatever anyone else changes (the user, a formatter, /undo) is
-- applied to the baseline too, so it neither shows as a hunk nor misplaces one. Keep copies a hunk into the baseline,
-- and Reject copies it from there. The agent notices a rejection by itself, as it does any edit of the user's.

local namespace = vim.api.nvim_create_namespace("acp_agent")
local reviews = {} -- by real path: { path, baseline, lines (as last seen), is_new, is_being_written, displaced_keys }

local function split(text)
  text = type(text) == "string" and text:gsub("^\239\187\191", ""):gsub("\r\n", "\n"):gsub("\n$", "") or ""
  return text == "" and {} or vim.split(text, "\n", { plain = true })
end

local function text_on_disk(path)
  local file = io.open(path, "rb")
  local text = file and file:read("*a")
  return file and file:close() and text
end

local function spliced(lines, at, count, replacement)
  return vim.list_extend(vim.list_extend(vim.list_slice(lines, 1, at), replacement), lines, at + count + 1)
end

local function first_line(review, hunk)
  return math.max(math.min(hunk.new_at + 1, #review.lines), 1)
end

local function changed_lines(old, new)
  return vim.iter(hunks_between(old, new)):fold(0, function(sum, hunk)
    return sum + #hunk.removed + #hunk.added
  end)
end

-- Whether a change to the current lines touches a hunk. Lines that are added just beside one do not.
local function overlaps(change, hunk)
  local first, last = change.old_at, change.old_at + #change.removed
  if #hunk.added == 0 and first == hunk.new_at and #change.removed == 0 then
    return vim.deep_equal(change.added, hunk.removed)
  end
  return first < hunk.new_at + #hunk.added and hunk.new_at < last
end

-- Take in a change that the agent did not make.
local function rebase(review, lines)
  local hunks, baseline = hunks_between(review.baseline, review.lines), review.baseline
  for change in vim.iter(hunks_between(review.lines, lines)):rev() do
    local at, is_apart = change.old_at, true
    for _, hunk in ipairs(hunks) do
      is_apart = is_apart and not overlaps(change, hunk)
      if hunk.new_at + #hunk.added <= change.old_at then
        at = at + #hunk.removed - #hunk.added
      end
    end
    baseline = is_apart and spliced(baseline, at, #change.removed, change.added) or baseline
  end
  -- Among repeated lines, undoing a hunk can look like a change beside it.
  if changed_lines(baseline, lines) <= changed_lines(review.baseline, lines) then
    review.baseline = baseline
  end
  review.lines = lines
end

local function bind_keys(review, buffer)
  if review.displaced_keys then
    return
  end
  review.displaced_keys = {}
  for action, key in pairs(M.keys) do
    vim.api.nvim_buf_call(buffer, function()
      review.displaced_keys[key] = vim.fn.maparg(key, "n", false, true)
    end)
    vim.keymap.set("n", key, "<Cmd>AcpAgentReview " .. action .. "<CR>", { buffer = buffer, desc = "Hunk: " .. action })
  end
end

local function unbind_keys(review, buffer)
  for key, displaced in pairs(review.displaced_keys or {}) do
    pcall(vim.keymap.del, "n", key, { buffer = buffer })
    if displaced.buffer == 1 then
      vim.api.nvim_buf_call(buffer, function()
        vim.fn.mapset(displaced)
      end)
    end
  end
  review.displaced_keys = nil
end

local function draw(buffer, hunks)
  vim.api.nvim_buf_clear_namespace(buffer, namespace, 0, -1)
  local count, tab = vim.api.nvim_buf_line_count(buffer), (" "):rep(vim.bo[buffer].tabstop)
  for index, hunk in ipairs(hunks) do
    local keys = M.keys
    local hint = ("%d/%d  %s keep  %s reject  %s next"):format(index, #hunks, keys.keep, keys.reject, keys.next)
    local above = { { { hint, "AcpAgentHint" } } }
    for _, line in ipairs(hunk.removed) do
      table.insert(above, { { line:gsub("\t", tab) .. (" "):rep(vim.o.columns), "AcpAgentRemoved" } })
    end
    local place = { virt_lines = above, virt_lines_above = hunk.new_at < count }
    vim.api.nvim_buf_set_extmark(buffer, namespace, math.min(hunk.new_at, count - 1), 0, place)
    if #hunk.added > 0 then
      local lines = { end_row = hunk.new_at + #hunk.added - 1, line_hl_group = "AcpAgentAdded" }
      vim.api.nvim_buf_set_extmark(buffer, namespace, hunk.new_at, 0, lines)
    end
    for _, window in ipairs(hunk.new_at == 0 and vim.fn.win_findbuf(buffer) or {}) do
      vim.api.nvim_win_call(window, function() -- lines above the first one are scrolled out of view
        vim.fn.winrestview(vim.fn.line("w0") == 1 and { topfill = #above } or vim.empty_dict())
      end)
    end
  end
end

-- Bring a review up to date with its buffer, and return its hunks. It ends when there are none.
local function refresh(review)
  if review.is_being_written then
    return {}
  end
  local buffer = find_buffer(review.path)
  local text = buffer and table.concat(lines_of(buffer), "\n") .. "\n" or text_on_disk(review.path)
  if not text and #review.lines > 0 then -- it has been moved or deleted since
    review.baseline, review.lines = {}, {}
  end
  rebase(review, split(text))
  local hunks = hunks_between(review.baseline, review.lines)
  if buffer then
    local set_keys = #hunks > 0 and bind_keys or unbind_keys
    set_keys(review, buffer)
    draw(buffer, hunks)
  end
  reviews[review.path] = #hunks > 0 and review or nil
  return hunks
end

local function review_of(path, old_text)
  path = real_path(path)
  local lines = split(old_text)
  reviews[path] = reviews[path] or { path = path, baseline = lines, lines = lines, is_new = type(old_text) ~= "string" }
  return reviews[path]
end

local function diffs_in(update)
  return vim.tbl_filter(function(item)
    return item.type == "diff"
  end, update.content or {})
end

local function end_writing(card)
  for _, review in ipairs(card.reviews or {}) do
    review.is_being_written = false
    local buffer = find_buffer(review.path)
    if buffer and not vim.bo[buffer].modified then
      vim.cmd("silent! checktime " .. buffer) -- some files are written on the disk
    end
    refresh(review)
  end
end

-- Only cards tell the agent's edits from other writes. A replayed card is never in progress, so it marks nothing.
local function follow_card(cards, update)
  local card = cards[update.toolCallId] or { diffs = {} }
  cards[update.toolCallId] = card
  if update.status == "pending" then
    card.diffs = update.content and diffs_in(update) or card.diffs
  elseif update.status == "in_progress" then
    card.reviews = card.reviews
      or vim.tbl_map(function(diff)
        local review = review_of(diff.path, diff.oldText)
        review.is_being_written = true
        return review
      end, card.diffs)
  elseif update.status then
    cards[update.toolCallId] = nil
    for _, diff in ipairs(card.reviews and update.status == "completed" and diffs_in(update) or {}) do
      local review = review_of(diff.path, diff.oldText)
      rebase(review, split(diff.oldText))
      review.lines = split(diff.newText)
      table.insert(card.reviews, review)
    end
    end_writing(card)
  end
end

local function load(review)
  local buffer = find_buffer(review.path) or vim.fn.bufadd(review.path)
  vim.fn.bufload(buffer)
  vim.bo[buffer].buflisted = true
  return buffer
end

local function keep(review, hunks)
  for hunk in vim.iter(hunks):rev() do
    review.baseline = spliced(review.baseline, hunk.old_at, #hunk.removed, hunk.added)
  end
  review.is_new = false
end

-- The file is saved, unless that would also save the user's typing.
local function reject(review, hunks)
  local buffer = load(review)
  for hunk in vim.iter(hunks):rev() do
    review.lines = spliced(review.lines, hunk.new_at, #hunk.added, hunk.removed)
  end
  local was_saved = not vim.bo[buffer].modified
  set_lines(buffer, review.lines)
  if review.is_new and #review.lines == 0 and vim.fn.delete(review.path) == 0 then
    vim.bo[buffer].modified = false
  elseif was_saved then
    save(buffer)
  end
end

local function current_review()
  return reviews[real_path(vim.api.nvim_buf_get_name(0))]
end

-- Every hunk as a quickfix item, in the order of the paths.
local function all_hunks()
  local items, paths = {}, vim.tbl_keys(reviews)
  table.sort(paths)
  for _, path in ipairs(paths) do
    local review = reviews[path]
    for _, hunk in ipairs(refresh(review)) do
      local text = ("+%d -%d  %s"):format(#hunk.added, #hunk.removed, hunk.added[1] or hunk.removed[1])
      table.insert(items, { filename = path, lnum = first_line(review, hunk), text = text })
    end
  end
  return items
end

local function jump(step)
  local items, path, line = all_hunks(), real_path(vim.api.nvim_buf_get_name(0)), vim.fn.line(".")
  local ordered = step > 0 and items or vim.iter(items):rev():totable()
  local target = vim.iter(ordered):find(function(item)
    local is_file_ahead = vim.bo.buftype == "" and (item.filename > path) == (step > 0)
    return item.filename == path and (item.lnum - line) * step > 0 or item.filename ~= path and is_file_ahead
  end) or ordered[1]
  if not target then
    return vim.notify("There are no hunks to review.")
  end
  local review = reviews[target.filename]
  if vim.bo.buftype ~= "" then -- the chat keeps its window
    local window = vim.iter(vim.api.nvim_tabpage_list_wins(0)):find(function(each)
      return vim.bo[vim.api.nvim_win_get_buf(each)].buftype == ""
    end)
    vim.cmd(window and "call win_gotoid(" .. window .. ")" or "vsplit")
  end
  vim.cmd("hide buffer " .. load(review))
  vim.cmd("normal! " .. target.lnum .. "G")
  refresh(review)
end

local function decide(action, scope)
  for _, review in ipairs(scope == "all" and vim.tbl_values(reviews) or { current_review() }) do
    load(review)
    local hunks, line = refresh(review), vim.fn.line(".")
    if scope == "hunk" then
      hunks = vim.list_slice(vim.tbl_filter(function(hunk)
        local first = first_line(review, hunk)
        return first <= line and line < first + math.max(#hunk.added, 1)
      end, hunks), 1, 1)
    end
    if #hunks > 0 then
      action(review, hunks)
      refresh(review)
    elseif scope == "hunk" then
      vim.notify("The cursor is not on a hunk. " .. M.keys.next .. " goes to the next one.")
    end
  end
end

local ACTIONS = {
  keep = { decide, keep, "hunk" },
  reject = { decide, reject, "hunk" },
  ["keep-file"] = { decide, keep, "file" },
  ["reject-file"] = { decide, reject, "file" },
  ["keep-all"] = { decide, keep, "all" },
  ["reject-all"] = { decide, reject, "all" },
  next = { jump, 1 },
  previous = { jump, -1 },
  list = {
    function()
      vim.fn.setqflist({}, " ", { title = "ACP Agent's hunks", items = all_hunks() })
      vim.cmd.copen()
    end,
  },
}

-- DiffDelete is meant for filler lines, and in many colour schemes text in it cannot be read.
local function define_highlights()
  local red = vim.o.background == "dark" and { "#5a1e26", 52 } or { "#f8cfd3", 224 }
  vim.api.nvim_set_hl(0, "AcpAgentRemoved", { bg = red[1], ctermbg = red[2], default = true })
  vim.api.nvim_set_hl(0, "AcpAgentAdded", { link = "DiffAdd", default = true })
  vim.api.nvim_set_hl(0, "AcpAgentHint", { link = "Comment", default = true })
end

local function set_up_review()
  define_highlights()
  vim.api.nvim_create_autocmd("ColorScheme", { callback = define_highlights })
  local names = vim.fn.sort(vim.tbl_keys(ACTIONS))
  vim.api.nvim_create_user_command("AcpAgentReview", function(command)
    local action = ACTIONS[command.fargs[1] or "next"]
    if not action then
      return vim.notify("AcpAgentReview takes one of: " .. table.concat(names, ", "), vim.log.levels.ERROR)
    end
    action[1](unpack(action, 2))
  end, {
    nargs = "?",
    desc = "Keep or reject the agent's changes",
    complete = function(typed)
      return vim.fn.filter(vim.deepcopy(names), "stridx(v:val, " .. vim.fn.string(typed) .. ") == 0")
    end,
  })
  local events = { "BufWinEnter", "BufUnload", "FileChangedShellPost", "InsertLeave", "TextChanged" }
  vim.api.nvim_create_autocmd(events, {
    callback = function(event)
      local review = next(reviews) and reviews[real_path(vim.api.nvim_buf_get_name(event.buf))]
      if review and event.event == "BufUnload" then
        unbind_keys(review, event.buf)
      elseif review then
        refresh(review)
      end
    end,
  })
  on_our_chat("CodeCompanionChatDone", function()
    local count = #all_hunks()
    if count > 0 then
      vim.notify(("%d %s to review: :AcpAgentReview"):format(count, count == 1 and "hunk" or "hunks"))
    end
  end)
end

-- The adapter.

local function answer_read(_, connection, id, params)
  local buffer = find_buffer(params.path)
  if buffer then
    connection:send_result(id, { content = read(buffer) })
  else
    connection:send_error(id, "Not open in Neovim", NOT_FOUND) -- the agent then uses the disk
  end
end

local function answer_write(stock, connection, id, params)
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

local function watch_updates(stock, connection, message)
  local update = vim.tbl_get(message, "params", "update")
  if update and update.toolCallId then
    connection.acp_agent_cards = connection.acp_agent_cards or {}
    follow_card(connection.acp_agent_cards, update)
  end
  return stock(connection, message)
end

local function on_exit(stock, connection, ...)
  vim.tbl_map(end_writing, connection.acp_agent_cards or {})
  return stock(connection, ...)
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

-- Wraps functions of a CodeCompanion module for our adapter alone. False if this version lacks one of them.
local function wrap(module_name, wrappers)
  local found, module = pcall(require, "codecompanion." .. module_name)
  for name in pairs(wrappers) do
    found = found and module[name] ~= nil
  end
  for name, wrapper in pairs(found and wrappers or {}) do
    local stock = module[name]
    module[name] = function(owner, ...)
      if is_ours(owner.adapter) then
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
    handle_incoming_request_or_notification = watch_updates,
    handle_process_exit = on_exit,
  })
  local has_options = wrap("interactions.chat.helpers.approval_prompt", { request = list_choices })
    and wrap("interactions.chat.acp.request_permission", { confirm = confirm })
  if not (has_buffers and has_updates and has_options) then
    local advice = "Parts of acp_agent.lua do not work with this CodeCompanion. See `acp-agent config neovim`."
    vim.notify(advice, vim.log.levels.WARN)
  end
  set_up_review()
  -- CodeCompanion would put a cancelled prompt in front of the next one, and the model would carry it out after all.
  on_our_chat("CodeCompanionChatStopped", function(chat)
    if chat.current_request then
      chat:label_sent_items()
    end
  end)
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
      _meta = { ['acp-agent'] = { profile = profile } }, -- in double quotes, `config` would put the path here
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

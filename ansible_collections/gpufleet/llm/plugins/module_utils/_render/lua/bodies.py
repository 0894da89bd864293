"""A request's body: finding its model and conversation, and naming another model."""

from __future__ import annotations

SOURCE = r"""
local bodies = {}
local MOST_NAMES, MOST_PARTS, PROMPT_PREFIX = 8, 1000, 1024

local function note(body, name, from, to)
  if not name or #body.spans >= MOST_NAMES or body.model and health.plain(name) ~= health.plain(body.model) then
    body.problem = "The request must name one model, as a string."
  else
    body.model, body.spans[#body.spans + 1] = name, {from, to, name}
  end
end

-- Go reads a member's name in any case, and engines differ on which of two counts. So every one must agree.
function bodies.json(text, other_name)
  if text:sub(1, 3) == "\239\187\191" then text = text:sub(4) end
  local body = {text = text, spans = {}, type = "application/json", spell = json.quote}
  local past = json.walk(text, text:match("^%s*()"), function(name, from, to)
    name = name and name:lower()
    if name == "model" or name and name == other_name then
      local model = json.string(text, from, to)
      -- Ollama's clients send both, and leave one empty.
      if model ~= "" or not other_name then note(body, model, from, to) end
    elseif name == "messages" or name == "input" or name == "prompt" then
      body[name] = {from, to}
    end
  end)
  if not (past and text:match("^%s*$", past)) then body.problem = "The request is not a JSON object." end
  return body
end

local function field_of(head)
  local lines, count = head:lower():gsub("content%-disposition", "%0")
  local at = lines:match("\r\ncontent%-disposition: ?form%-data; ?name=()")
  if count ~= 1 or not at or lines:find("\r\n[ \t]") then return nil end
  local field, rest = lines:match('^"?([%w_.%[%]-]+)"?([^\r]*)', at)
  rest = rest and rest:gsub('^; ?filename="[^"\\]*"', ""):gsub("^; ?filename=[%w_.-]+", "")
  rest = rest and rest:gsub("^; ?filename%*=[%w_.%%'-]+", "")
  local is_encoded = lines:find("content-transfer-encoding", 1, true)
  return rest == "" and not (field == "model" and is_encoded) and field
end

-- Only a form that every parser reads alike is passed on.
function bodies.form(text, content_type)
  local boundary = content_type:match("[Bb]oundary=\"?([%w'()+_,./:=?-]+)") or ""
  local body = {text = text, spans = {}, type = 'multipart/form-data; boundary="' .. boundary .. '"', spell = tostring}
  local mark = "--" .. boundary
  local at = boundary ~= "" and text:sub(1, #mark) == mark and #mark + 1
  for _ = 1, MOST_PARTS do
    if at and text:match("^%-%-%s*$", at) then return body end
    local blank = at and text:find("\r\n\r\n", at, true)
    local ends = blank and blank - at < 4096 and text:find(mark, at, true)
    local is_whole = ends and ends >= blank + 6 and text:sub(ends - 2, ends - 1) == "\r\n"
    local head = is_whole and text:sub(at, blank + 1)
    local field = head and not head:gsub("\r\n", ""):find("[\r\n]") and field_of(head)
    if not field then break end
    if field == "model" then note(body, ends - blank < 4096 and text:sub(blank + 4, ends - 3), blank + 4, ends - 3) end
    at = ends + #mark
  end
  body.problem = "The request is not a plain multipart form."
  return body
end

-- The body for a server that knows the model as `name`.
function bodies.naming(body, name, server)
  local pieces, at = {}, 1
  for _, span in ipairs(body.spans) do
    if span[3] ~= name and not (server.engine == "ollama" and span[3] == name .. ":latest") then
      pieces[#pieces + 1], at = body.text:sub(at, span[1] - 1) .. body.spell(name), span[2] + 1
    end
  end
  return at == 1 and body.text or table.concat(pieces) .. body.text:sub(at)
end

-- Texts that stand for its conversation: those that earlier turns were remembered by, and those to remember it by.
function bodies.conversation(body)
  local text, turns = body.text, body.messages or body.input
  if not turns then
    local from, to = table.unpack(body.prompt or {1, 1})
    local start = {to - from > PROMPT_PREFIX and text:sub(from, from + PROMPT_PREFIX) or nil}
    return start, start
  end
  local opening, asked, last
  json.walk(text, turns[1], function(_, from, to)
    local role
    json.walk(text, from, function(name, ...) role = name == "role" and json.string(text, ...) or role end)
    if role == "assistant" then asked = last else last = role and to or last end
    opening = opening or role == "user" and to
  end)
  if not opening then return {}, {} end
  local function up_to(at) return text:sub(turns[1], at) end
  -- The opening still matches where a client writes earlier turns anew.
  return asked and {up_to(asked), up_to(opening)} or {}, {up_to(last), up_to(opening)}
end

return bodies
"""

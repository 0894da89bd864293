"""HTTP as it passes between HAProxy and a server: a head, and the framing of a body."""

from __future__ import annotations

SOURCE = r"""
local http = {}

-- line: the first. fields: pairs, with names in lower case. named: by name, the last value. Nil until it is whole.
function http.head(text)
  local ends = text:find("\r\n\r\n", 1, true)
  if not ends then return nil end
  local head = {line = text:match("^[^\r]*"), fields = {}, named = {}, size = ends + 3}
  for name, value in text:sub(#head.line + 1, ends):gmatch("\n([^:\r]+): *([^\r]*)") do
    name = name:lower()
    head.fields[#head.fields + 1], head.named[name] = {name, value}, value
  end
  head.status = tonumber(head.line:match("^HTTP/1%.%d (%d%d%d)"))
  head.is_chunked = head.named["transfer-encoding"] ~= nil
  head.length = not head.is_chunked and tonumber(head.named["content-length"] or "") or nil
  if head.status == 204 or head.status == 304 then head.is_chunked, head.length = false, 0 end
  return head
end

function http.text(line, fields)
  local lines = {line}
  for at, it in ipairs(fields) do lines[at + 1] = it[1] .. ": " .. it[2] end
  return table.concat(lines, "\r\n") .. "\r\n\r\n"
end

local function unchunking()
  local kept, left = "", 0
  return function(text)
    local pieces, at = {}, 1
    text, kept = kept .. text, ""
    while at <= #text do
      if left > 0 then
        local piece = text:sub(at, at + left - 1)
        pieces[#pieces + 1], at, left = piece, at + #piece, left - #piece
      else
        local size, past = text:match("^%s*(%x+)[^\n]*\n()", at)
        if not size then
          kept = text:sub(at, at + 255)
          break
        end
        left, at = tonumber(size, 16), past
        if left <= 0 then return table.concat(pieces), true end
      end
    end
    return table.concat(pieces), false
  end
end

-- A function that takes what follows the head, piece by piece, and gives the body in it and whether that has ended.
function http.reader(head)
  if head.is_chunked then return unchunking() end
  local left = head.length or math.huge
  return function(text)
    if #text > left then text = text:sub(1, left) end
    left = left - #text
    return text, left == 0
  end
end

function http.bearer(server) return "Bearer " .. server.api_key:gsub("%c", "") end

-- For a server, with these fields. On loopback Ollama refuses any other host name.
function http.request(server, line, fields)
  local own = {{"host", "localhost"}, {"connection", "close"}}
  own[3] = server.api_key and {"authorization", http.bearer(server)}
  return http.text(line, table.move(fields, 1, #fields, #own + 1, own))
end

return http
"""

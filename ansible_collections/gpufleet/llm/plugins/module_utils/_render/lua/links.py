"""Connections to servers. HAProxy has no client for Lua that streams, so this speaks the little HTTP that it takes."""

from __future__ import annotations

SOURCE = r"""
local links = {}
local CONNECT_S, BLOCK = 3, 65536
local timed = {}  -- by link, its deadline. A socket's own timeouts mean something else in each release of HAProxy.

function links.now()
  local now = core.now()
  return now.sec + now.usec / 1e6
end

function links.close(link)
  timed[link], link.closed = nil, true
  link.socket:close()
end

core.register_task(function()
  while true do
    core.msleep(250)
    local now = links.now()
    for link, deadline in pairs(timed) do
      if now > deadline then
        link.late = true
        links.close(link)
      end
    end
  end
end)

-- With `patience`, it is closed when the server has been silent for that long.
function links.new(server, patience) return {socket = core.tcp(), server = server, patience = patience} end

local function wait_on(link)
  if link.patience and not link.closed then timed[link] = links.now() + link.patience end
end

-- With `seconds`, all that follows must be over by then.
function links.connect(link, seconds)
  local began = links.now()
  timed[link] = began + math.min(seconds or CONNECT_S, CONNECT_S)
  local connected = link.socket:connect(link.server.address)
  timed[link] = seconds and began + seconds
  if not connected then links.close(link) end
  return connected
end

function links.head(server, method, path, headers)
  local key = server.api_key and "authorization: Bearer " .. server.api_key:gsub("%c", "") .. "\r\n" or ""
  -- On loopback Ollama refuses any other host name.
  return ("%s %s HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n%s%s\r\n"):format(method, path, key, headers)
end

function links.send(link, text)
  for at = 1, #text, BLOCK do
    wait_on(link)
    if link.socket:send(#text > BLOCK and text:sub(at, at + BLOCK - 1) or text) < 0 then return false end
  end
  return true
end

-- The status and the headers, as a list of pairs. Nil if no answer comes.
function links.answer(link)
  wait_on(link)
  local status, headers = tonumber((link.socket:receive("*l") or ""):match("^HTTP/1%.%d (%d%d%d)")), {}
  while status do
    local line = link.socket:receive("*l")
    if not line then return nil end
    local name, value = line:match("^([^:]+):%s*([^\r]*)")
    if not name then break end
    name = name:lower()
    if name == "transfer-encoding" then
      link.chunked = true
    elseif name == "content-length" then
      link.length = math.tointeger(tonumber(value))
    elseif name ~= "connection" and name ~= "keep-alive" then
      headers[#headers + 1] = {name, value}
    end
  end
  if status and status < 200 then return links.answer(link) end
  if status == 204 or status == 304 or link.bodiless then link.chunked, link.length = false, 0 end
  link.left = not link.chunked and link.length or 0
  return status, headers
end

local function next_piece(link)
  local socket = link.socket
  if link.chunked and link.left == 0 then
    if link.begun then socket:receive("*l") end
    link.left, link.begun = tonumber((socket:receive("*l") or ""):match("^%x+") or "", 16), true
    if not link.left then return nil end
  elseif not (link.chunked or link.length) then  -- it ends when the server closes
    local piece = socket:receive("*a")
    return piece or "", true
  end
  if link.left == 0 then return "", true end
  local piece = socket:receive(math.min(link.left, BLOCK))
  link.left = link.left - #(piece or "")
  return piece, link.left == 0 and not link.chunked
end

-- The next piece of the body, and whether it is the last. Nil if it breaks off.
function links.read(link)
  wait_on(link)
  local piece, is_last = next_piece(link)
  -- At once: a socket that the server closes first costs a whole garbage collection.
  if is_last or not piece then links.close(link) end
  return piece, is_last
end

function links.read_all(link)
  local pieces, size = {}, 0
  repeat
    local piece, is_last = links.read(link)
    size = size + #(piece or "")
    if not piece or size > 16 << 20 then return links.close(link) end
    pieces[#pieces + 1] = piece
  until is_last
  return table.concat(pieces)
end

-- Asks all at once. By server: its status and text if it answered, and else whether it was too slow.
function links.get(servers, path, seconds)
  local asked, answers = {}, {}
  for at, server in ipairs(servers) do
    local link = links.new(server)
    asked[at] = link
    if links.connect(link, seconds) then links.send(link, links.head(server, "GET", path, "")) end
  end
  for _, link in ipairs(asked) do
    local status = links.answer(link)
    local text = status and links.read_all(link)
    links.close(link)
    answers[link.server] = {status = text and status, text = text, late = link.late}
  end
  return answers
end

return links
"""

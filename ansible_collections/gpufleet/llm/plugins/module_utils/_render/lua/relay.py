"""Passing a request on. Until a server has begun its answer, another can still take over."""

from __future__ import annotations

SOURCE = r"""
local relay = {}
local KEPT_BACK = {
  host = true, connection = true, ["keep-alive"] = true, upgrade = true, te = true, trailer = true, expect = true,
  authorization = true, ["proxy-authorization"] = true, ["x-api-key"] = true, ["accept-encoding"] = true,
  ["content-length"] = true, ["transfer-encoding"] = true, ["content-type"] = true,
}
local WORTH_A_RETRY = {[401] = true, [404] = true, [408] = true, [429] = true}

function relay.headers(applet, request, content_type)
  local lines = {content_type and "content-type: " .. content_type .. "\r\n" or nil}
  for name, values in pairs(applet.headers) do
    -- Ollama refuses an origin that it does not know, which still guards it from those that the gateway does not.
    if not (KEPT_BACK[name] or name == "origin" and request.origin) then
      for at = 0, #values do lines[#lines + 1] = name .. ": " .. values[at] .. "\r\n" end
    end
  end
  return table.concat(lines)
end

function relay.detach(request)
  local link = request.link
  if link then
    links.close(link)
    link.server.links[link], link.server.busy, request.link = nil, link.server.busy - 1, nil
  end
end

-- The link, if the server takes the connection.
function relay.attach(request, server)
  local link = links.new(server, fleet.table.idle_timeout)
  link.bodiless = request.method == "HEAD"
  server.links[link], server.busy = true, server.busy + 1
  request.link, request.server, request.attempts = link, server, request.attempts + 1
  if links.connect(link) then return link end
  server.down = true
  relay.detach(request)
end

-- Up to the first piece of its body, since engines send a stream's headers before they have done anything.
function relay.begun(link)
  local status, headers = links.answer(link)
  if not status then return nil end
  local piece, is_last = links.read(link)
  link.server.heard = piece and links.now() or link.server.heard
  return piece and {status = status, headers = headers, piece = piece, is_last = is_last}
end

function relay.send(request, link, headers, text, query)
  local framed = ("%scontent-length: %d\r\n"):format(headers, #text)
  local head = links.head(link.server, request.method, request.path .. (query or ""), framed)
  -- A server may answer before it has read it all, so a failure to send decides nothing.
  if #text < 16384 then links.send(link, head .. text) elseif links.send(link, head) then links.send(link, text) end
end

-- A Lua service cannot cut its client off, so a stream says that it has failed.
local function broke_off(applet, request, headers)
  local said = replies.error(request, "server_failed", "The server stopped in the middle of its answer.")
  request.status = 502
  if request.link.length then return end
  for _, it in ipairs(headers) do
    if it[1] == "content-type" and it[2]:find("event-stream", 1, true) then
      return applet:send("\n\nevent: error\ndata: " .. said .. "\n\n")
    end
  end
  applet:send(said .. "\n")
end

function relay.pass_on(applet, request, answer)
  local link, piece, is_last = request.link, answer.piece, answer.is_last
  link.answering, request.first_byte = true, links.now() - request.began
  bodies.let_go(request)
  replies.start(applet, request, answer.status, answer.headers, not link.chunked and link.length)
  while piece do
    link.server.heard = links.now()
    if request.is_metered then usage.count(request, piece) end
    if is_last then  -- before the client has it all, and sends its next
      relay.detach(request)
      limits.release(request)
    end
    if piece ~= "" then
      request.last_piece = piece
      applet:send(piece)
    end
    if is_last then return end
    piece, is_last = links.read(link)
  end
  link.server.checked = 0
  broke_off(applet, request, answer.headers)
end

local function has_failed(answer)
  return answer.status >= 500 or WORTH_A_RETRY[answer.status]
    or answer.status == 200 and (answer.piece:find('^{"error"') or answer.piece:find('^data: {"error"'))
end

local function hashes(applet, request, texts)
  local found = {}
  for at, text in ipairs(texts) do found[at] = applet.c:xxh64(request.asked .. text) end
  return found
end

local function conversation(applet, request, route)
  if #route.to == 1 and #fleet.servers_of(route.to[1].model) < 2 then return nil, {} end
  local earlier, own = bodies.conversation(request.body)
  return balancing.recall(hashes(applet, request, earlier)), hashes(applet, request, own)
end

local function attempt(request, server, name, headers)
  local link = relay.attach(request, server)
  if not link then return nil, false end
  relay.send(request, link, headers, bodies.naming(request.body, name, server))
  return relay.begun(link), true
end

local function judge(failures, server, model)
  server.benched[model] = nil
  for _, it in ipairs(failures) do
    if it.reached and it.model == model and it.server.engine == server.engine then
      health.bench(it.server, model, links.now())
    end
  end
end

function relay.to_model(applet, request, route)
  local headers, failures, refusal, is_late = relay.headers(applet, request, request.body.type), {}, nil, false
  local place, own = conversation(applet, request, route)
  local models = balancing.models(route, request.key, place)
  request.model = (fleet.models[models[1]] or {}).name
  while true do
    local server, model = balancing.pick(request, models, failures, place)
    if not server then break end
    if #failures > 0 then metrics.retried(failures[#failures].server) end
    request.model = fleet.models[model].name
    local answer, reached = attempt(request, server, server.names[model], headers)
    if answer and not has_failed(answer) then
      if answer.status < 400 and request.is_metered then
        judge(failures, server, model)
        balancing.remember(own, server, model)
      end
      return relay.pass_on(applet, request, answer)
    end
    local rest = answer and (answer.is_last and "" or links.read_all(request.link))
    if rest and not (answer.status == 404 and health.lacks(server, model)) then
      answer.piece, answer.server, answer.model, refusal = answer.piece .. rest, server, request.model, answer
    end
    is_late = is_late or reached and request.link.late
    relay.detach(request)
    server.checked = math.min(server.checked, links.now() - 9)  -- soon, though not for each bad request
    failures[#failures + 1] = {server = server, model = model, reached = reached}
  end
  if is_late and not refusal then
    return replies.refuse(applet, request, 504, "timeout", "The server was silent for longer than idle_timeout.")
  elseif not refusal then
    return replies.no_server(applet, request)
  end
  request.server, request.model = refusal.server, refusal.model
  replies.whole(applet, request, refusal.status, refusal.headers, refusal.piece)
  if refusal.status == 200 then request.status = 502 end
end

return relay
"""

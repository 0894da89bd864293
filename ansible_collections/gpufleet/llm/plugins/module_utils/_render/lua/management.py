"""The routes that only a key with `manage` may use."""

from __future__ import annotations

SOURCE = r"""
local management = {}
local OF_ONE_MODEL = {["/api/pull"] = true, ["/api/delete"] = true}

-- A key that has only some models may use no route that could name another, such as /api/copy.
function management.is_open(key, path) return key.manage and (not key.models or OF_ONE_MODEL[path]) end

local function is_up(server) return not (server.down or server.draining) end

-- Those that have the model, or else always the same Ollama: an upload takes several requests.
local function servers_for(request, name)
  local found, model = {}, name and health.plain(name)
  local held = model and listings.tags(true)
  for _, it in ipairs(model and fleet.listed or {}) do
    local has_it = it.names[model] or held[it] and health.entry(held[it], model)
    found[#found + 1] = has_it and is_up(it) and balancing.speaks(it, request.path) and it or nil
  end
  return #found > 0 and found or {fleet.ollamas()[1]}
end

local function finish(applet, request, link)
  local answer = link and relay.begun(link)
  if answer then relay.pass_on(applet, request, answer) else replies.no_server(applet, request) end
end

-- A blob may be larger than the memory, so it is passed on as it comes.
local function upload(applet, request)
  local server = fleet.ollamas()[1]
  local link = server and relay.attach(request, server)
  local headers = relay.headers(applet, request) .. "transfer-encoding: chunked\r\n"
  if link and links.send(link, links.head(server, request.method, request.path, headers)) then
    for piece in bodies.pieces(applet) do
      server.heard = links.now()
      if piece ~= "" and not links.send(link, ("%x\r\n"):format(#piece) .. piece .. "\r\n") then break end
    end
    links.send(link, "0\r\n\r\n")
  end
  finish(applet, request, link)
end

function management.is_upload(request) return request.method == "POST" and request.path:find("^/api/blobs/") end

function management.serve(applet, request)
  if management.is_upload(request) then return upload(applet, request) end
  local body, query = request.body, applet.qs ~= "" and "?" .. applet.qs or nil
  if request.key.models and (body.problem or not fleet.allows(request.key, health.plain(body.model or ""))) then
    return replies.unknown_model(applet, request)
  end
  local source = request.path == "/api/copy" and json.decode(json.member(body.text, "source") or "")
  local name = type(source) == "string" and source or request.path ~= "/api/create" and body.model or nil
  local servers = servers_for(request, name)
  local headers = relay.headers(applet, request, (applet.headers["content-type"] or {})[0])
  local deleted
  for _, server in ipairs(servers) do
    local link = relay.attach(request, server)
    if link then relay.send(request, link, headers, body.text, query) end
    server.checked = 0
    -- A model is deleted from every server, or it would still be listed. Those that share a store then lack it.
    if request.path ~= "/api/delete" or #servers == 1 then return finish(applet, request, link) end
    deleted = link and links.answer(link) == 200 or deleted
    relay.detach(request)
  end
  if deleted then return replies.text(applet, request, "") end
  if #servers > 0 then replies.unknown_model(applet, request) else replies.no_server(applet, request) end
end

return management
"""

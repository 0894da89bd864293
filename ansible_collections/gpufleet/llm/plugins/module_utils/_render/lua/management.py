"""The routes that only a key with `manage` may use."""

from __future__ import annotations

SOURCE = r"""
local management = {}
local PATIENCE_S = 60
local OF_ONE_MODEL = {["/api/pull"] = true, ["/api/delete"] = true}

-- A key that has only some models may use no route that could name another, such as /api/copy.
function management.is_open(key, path) return key.manage and (not key.models or OF_ONE_MODEL[path]) end

-- Those that have the model, or else always the same Ollama: an upload takes several requests.
local function servers_for(request, name)
  local found, model = {}, name and health.plain(name)
  local held = model and listings.tags(true)
  for _, it in ipairs(model and fleet.listed or {}) do
    local has_it = it.names[model] or held[it] and health.entry(held[it], model)
    if has_it and not (it.down or it.draining) and balancing.speaks(it, request.path) then found[#found + 1] = it end
  end
  return #found > 0 and found or {fleet.ollamas()[1]}
end

-- A blob may be larger than the memory, so only its head is rewritten. `text` is what has come of the rest.
function management.upload(txn, request, text)
  local server, head = fleet.ollamas()[1], request.head
  if not server or request.attempts > 0 then return replies.no_server(request) end
  local framing = head.is_chunked and {"transfer-encoding", "chunked"} or {"content-length", head.length or 0}
  relay.send(txn, request, {server = server, is_upload = true}, {framing}, text)
end

-- From every server, or it would still be listed. Those that share a store then lack it.
local function delete(request, servers, body)
  local reply = replies.no_server(request)
  for server, answer in pairs(links.ask(servers, request.path, PATIENCE_S, request.method, body.text)) do
    server.checked = 0
    if answer.status and reply.status ~= 200 then reply = replies.of(answer.text or "", nil, answer.status) end
  end
  return reply
end

-- A reply, or nil once the request is on its way. It is not tried twice.
function management.serve(txn, request, body)
  if request.key.models and (body.problem or not fleet.allows(request.key, health.plain(body.model or ""))) then
    return replies.unknown_model(request)
  end
  local source = request.path == "/api/copy" and json.decode(json.member(body.text, "source") or "")
  local name = type(source) == "string" and source or request.path ~= "/api/create" and body.model or nil
  local servers = request.attempts == 0 and servers_for(request, name) or {}
  if request.path == "/api/delete" then return delete(request, servers, body) end
  if not servers[1] then return replies.no_server(request) end
  local fields = {{"content-length", #body.text}, {"content-type", request.head.named["content-type"] or body.type}}
  relay.send(txn, request, {server = servers[1], target = request.target}, fields, body.text)
end

return management
"""

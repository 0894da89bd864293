"""A request for a model: what it may reach, and the server to try next."""

from __future__ import annotations

SOURCE = r"""
local inference = {}

local function hashes(txn, request, texts)
  local found = {}
  for at, text in ipairs(texts) do found[at] = txn.c:xxh64(request.asked .. text) end
  return found
end

local function choose_models(txn, request, body, route)
  if #route.to > 1 or #fleet.servers_of(route.to[1].model) > 1 then
    local earlier, own = bodies.conversation(body)
    request.place, request.hashes = balancing.recall(hashes(txn, request, earlier)), hashes(txn, request, own)
  end
  request.models = balancing.models(route, request.key, request.place)
  request.model = (fleet.models[request.models[1]] or {}).name
end

-- A reply if it cannot go on.
local function admit(txn, request, body)
  local key, name = request.key, health.plain(body.model)
  local route = fleet.allows(key, name) and fleet.routes[name]
  request.asked = route and route.name or body.model:match("^[%w_][%w_.:/-]*$") and body.model:sub(1, 100)
  if not route then return replies.unknown_model(request) end
  local function speaks(server) return balancing.speaks(server, request.path) end
  if not listings.find(route, key, speaks) and listings.find(route, key, function() return true end) then
    return replies.refusal(request, 404, "wrong_api", "Ollama does not serve this model. Use the routes under /v1.")
  end
  choose_models(txn, request, body, route)
end

local function last_word(request)
  local refusal = request.refusal
  if refusal then
    request.server, request.model = refusal.attempt.server, refusal.attempt.name
    request.is_failed_stream = refusal.status == 200
    return refusal
  end
  return request.is_late and replies.refusal(request, 504, "timeout", "The server was silent for too long.")
    or replies.no_server(request)
end

-- A reply, or nil once the request is on its way.
function inference.serve(txn, request, body)
  if body.problem or not body.model then
    return replies.refusal(request, 400, "invalid_request", body.problem or "The request names no model.")
  end
  local refusal = not request.models and admit(txn, request, body)
  if refusal then return refusal end
  local server, model = balancing.pick(request)
  if not server then return last_word(request) end
  if request.attempts > 0 then metrics.retried(request.server) end
  request.model = fleet.models[model].name
  local text = bodies.naming(body, server.names[model], server)
  local fields = {{"content-type", body.type}, {"content-length", #text}}
  relay.send(txn, request, {server = server, model = model, name = request.model}, fields, text)
end

return inference
"""

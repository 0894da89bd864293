"""What HAProxy calls: who is let in, to which routes, and the end of each request."""

from __future__ import annotations

SOURCE = r"""
-- What only runs a model. Every other route of the engines is closed, also those of later releases.
local INFERENCE = {}
for path in ([[
  /v1/chat/completions /v1/completions /v1/embeddings /v1/responses /v1/messages /v1/rerank /v1/score
  /v1/images/generations /v1/images/edits /v1/audio/transcriptions /v1/audio/translations /v1/audio/speech
  /api/chat /api/generate /api/embed /api/embeddings
]]):gmatch("%S+") do INFERENCE[path] = true end
local QUESTIONS = {["/api/show"] = true, ["/v1/messages/count_tokens"] = true}  -- about a model, which does not run
local FORMS = {["/v1/images/edits"] = true, ["/v1/audio/transcriptions"] = true, ["/v1/audio/translations"] = true}
local ENDINGS = {"data: [DONE]", '"done":true', '"message_stop"', '"response.completed"'}
local requests, last_id = {}, 0

local function header(applet, name) return (applet.headers[name] or {})[0] end

local function preflight(applet, request)
  if request.origin then
    applet:add_header("access-control-allow-methods", "GET, HEAD, POST, DELETE")
    applet:add_header("access-control-allow-headers", header(applet, "access-control-request-headers") or "*")
    applet:add_header("access-control-max-age", "600")
  end
  replies.whole(applet, request, 204, {}, "")
end

local function read_body(applet, request)
  local text, content_type = bodies.receive(applet, request), header(applet, "content-type") or ""
  if not text then return nil end
  if FORMS[request.path] and content_type:lower():find("^multipart/form%-data") then
    return bodies.form(text, content_type)
  end
  -- Ollama's routes for one model also take its name as `name`.
  return bodies.json(text, not INFERENCE[request.path] and request.path:find("^/api/") and "name")
end

local function to_model(applet, request)
  local body, key = request.body, request.key
  if body.problem or not body.model then
    return replies.refuse(applet, request, 400, "invalid_request", body.problem or "The request names no model.")
  end
  local name = health.plain(body.model)
  local route = fleet.allows(key, name) and fleet.routes[name]
  request.asked = route and route.name or body.model:match("^[%w_][%w_.:/-]*$") and body.model:sub(1, 100)
  if not route then
    if request.path == "/api/show" and key.manage then return management.serve(applet, request) end
    return replies.unknown_model(applet, request)
  end
  local function speaks(server) return balancing.speaks(server, request.path) end
  if not listings.find(route, key, speaks) and listings.find(route, key, function() return true end) then
    local said = "Ollama does not serve this model. Use the routes under /v1."
    return replies.refuse(applet, request, 404, "wrong_api", said)
  end
  relay.to_model(applet, request, route)
end

local function with_key(applet, request)
  local method, path, key = request.method, request.path, request.key
  local listing = (method == "GET" or method == "HEAD") and path:sub(1, 1) == "/"
    and listings[path:match("^/v1/models/") or path]
  if listing then return listing(applet, request) end
  local is_for_model = method == "POST" and (INFERENCE[path] or QUESTIONS[path])
  if not (is_for_model or management.is_open(key, path)) then
    return replies.refuse(applet, request, 403, "route_closed", "This key may use the routes for inference only.")
  end
  request.is_metered = is_for_model and INFERENCE[path]
  local wait, why
  if request.is_metered then wait, why = limits.admit(request, key) end
  if wait then
    return replies.refuse(applet, request, 429, "rate_limit_exceeded", why, {"retry-after", tostring(wait)})
  end
  if not management.is_upload(request) then
    request.body = read_body(applet, request)
    if not request.body then
      local said = ("The limit is %d MiB."):format(fleet.table.max_request >> 20)
      return replies.refuse(applet, request, 413, "request_too_large", said)
    end
  end
  if is_for_model then to_model(applet, request) else management.serve(applet, request) end
end

local function release(request)
  relay.detach(request)
  limits.release(request)
  bodies.let_go(request)
end

core.register_service("clients", "http", function(applet)
  local request = {method = applet.method, path = applet.path or "", began = links.now(), attempts = 0}
  local origin, keys = header(applet, "origin"), fleet.table.keys
  request.origin = origin and (fleet.origins[origin:lower()] or fleet.origins["*"]) and origin
  if request.method == "OPTIONS" and header(applet, "access-control-request-method") then
    return preflight(applet, request)
  end
  if request.path == "/health" then return replies.text(applet, request, "ok\n", "text/plain") end
  last_id = last_id + 1
  requests[last_id] = request
  applet:set_var("txn.request", last_id)
  request.key = keys[applet:get_var("txn.bearer") or ""] or keys[applet:get_var("txn.api_key") or ""] or keys.anyone
  if request.key then
    with_key(applet, request)
  else
    local said = "Send a valid key, as Authorization: Bearer KEY or as x-api-key."
    replies.refuse(applet, request, 401, "invalid_api_key", said, {"www-authenticate", "Bearer"})
  end
  request.is_over = true
  release(request)
end)

local function has_ending(piece)
  for _, ending in ipairs(ENDINGS) do
    if piece:find(ending, 1, true) then return true end
  end
end

-- From the log format, which is all that still runs when a client leaves: the service is then dropped where it stands.
core.register_converters("finish", function(id)
  local request, now = requests[tonumber(id)], links.now()
  if not request then return "-" end
  requests[tonumber(id)] = nil
  release(request)
  if not (request.is_over or has_ending(request.last_piece or "")) then request.status = 499 end
  usage.write(request, now)
  metrics.record(request, now)
  return request.key and request.key.name or "-"
end)

core.register_service("metrics", "http", function(applet)
  local status, content_type, text = metrics.answer(applet)
  replies.text(applet, {method = applet.method}, text, content_type, status)
end)
"""

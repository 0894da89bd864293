"""What HAProxy calls for each attempt at a request: who is let in, and to which routes."""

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
local LINGER_S, LONGEST_HEAD = 30, 32768
local WAITS = {more = 1000, crowded = 20}  -- in place of a reply, the milliseconds to wait at most

local function key_of(hashes)
  local keys = fleet.table.keys
  for hash in hashes:gmatch("%x+") do
    if keys[hash] then return keys[hash] end
  end
  return keys.anyone
end

local function request_of(head)
  local method, target, version = head.line:match("^(%S+) (%S+) (%S+)")
  local id, hashes, size = head.named["x-gpufleet"]:match("^(%S+) (%S+) ?(%d*)")
  local request = requests.find(id)
  if request then
    if request.attempt then relay.fail(request) end
    return request
  end
  local origin = head.named.origin
  target = target:gsub("^%a+://[^/]*", "")
  return {
    id = id, head = head, method = method, target = target, path = target:match("^[^?]*"), key = key_of(hashes),
    version = version, buffered = tonumber(size), origin = origin and fleet.shares_with(origin),
  }
end

local function preflight(request)
  local fields = request.origin and {
    {"access-control-allow-methods", "GET, HEAD, POST, DELETE"},
    {"access-control-allow-headers", request.head.named["access-control-request-headers"] or "*"},
    {"access-control-max-age", 600},
  }
  return {status = 204, fields = fields or {}, text = ""}
end

-- A reply for a request that goes to no server. It needs no body.
local function admit(request)
  local method, path, key = request.method, request.path, request.key
  if method == "OPTIONS" and request.head.named["access-control-request-method"] then return preflight(request) end
  if not request.buffered then return replies.no_server(request) end  -- its body is with a worker from before a reload
  if path == "/health" then return replies.of("ok\n", "text/plain") end
  requests.begin(request)
  if not key then
    local said = "Send a valid key, as Authorization: Bearer KEY or as x-api-key."
    return replies.refusal(request, 401, "invalid_api_key", said, {"www-authenticate", "Bearer"})
  end
  local listing = (method == "GET" or method == "HEAD") and listings.paths[path:match("^/v1/models/") or path]
  if listing then return listing(request) end
  request.is_for_model = method == "POST" and (INFERENCE[path] or QUESTIONS[path])
  request.is_metered = request.is_for_model and INFERENCE[path]
  if not (request.is_for_model or management.is_open(key, path)) then
    return replies.refusal(request, 403, "route_closed", "This key may use the routes for inference only.")
  end
  if request.head.size > LONGEST_HEAD then
    return replies.refusal(request, 431, "headers_too_large", "The limit for a request's headers is 32 KiB.")
  end
  local wait, why = limits.admit(request, key)
  return wait and replies.refusal(request, 429, "rate_limit_exceeded", why, {"retry-after", wait})
end

local function body_of(request, text)
  local content_type = request.head.named["content-type"] or ""
  if FORMS[request.path] and content_type:lower():find("^multipart/form%-data") then
    return bodies.form(text, content_type)
  end
  -- Ollama's routes for one model also take its name as `name`.
  return bodies.json(text, not INFERENCE[request.path] and request.path:find("^/api/") and "name")
end

-- A reply, a reason to wait, or nil once the request is on its way. Its body begins at `start` in the buffer.
local function pass_on(txn, request, start)
  if request.method == "POST" and request.path:find("^/api/blobs/") then
    return management.upload(txn, request, channels.data(txn.req):sub(start))
  end
  if not request.body then
    local text, why = intake.read(txn.req, request, start)
    if why == "large" then
      local said = ("The limit is %d MiB."):format(fleet.table.max_request >> 20)
      return replies.refusal(request, 413, "request_too_large", said)
    end
    if why == "slow" then return replies.refusal(request, 408, "request_timeout", "The request came too slowly.") end
    if not text then return why end
    request.body = body_of(request, text)
    -- After a reload the detour would end in a worker that does not have the body.
    if #text > request.buffered and txn.f:stopping() == 0 then return relay.detour(txn, request) end
  end
  local body = request.body
  local is_undeclared = request.path == "/api/show" and not fleet.routes[health.plain(body.model or "")]
  if request.is_for_model and not (is_undeclared and management.is_open(request.key, request.path)) then
    return inference.serve(txn, request, body)
  end
  return management.serve(txn, request, body)
end

local function serve(txn, request)
  if request then return request, request.is_over and "more" or pass_on(txn, request) end
  local head = http.head(channels.data(txn.req))
  if not head then return nil, "more" end
  request = request_of(head)
  request.waiting = nil
  txn:set_priv(request)
  return request, not request.began and admit(request) or pass_on(txn, request, head.size + 1)
end

-- Sends a reply, and drops what is left of the request: a client that is cut off as it sends never reads why.
local function reply_on(txn, reply)
  if reply.sent < #reply.text and channels.output(txn.res) == 0 then
    txn.res:send(reply.text:sub(reply.sent + 1, reply.sent + channels.ROOM))
    reply.sent = reply.sent + channels.ROOM
  end
  channels.drop(txn.req)
  if reply.sent >= #reply.text and not reply.has_more then txn:done() end
  if channels.is_closed(txn.req) or links.now() > reply.deadline then return act.DENY end
  return channels.again_in(reply.sent < #reply.text and 10 or 1000)
end

core.register_action("request", {"tcp-req"}, function(txn)
  debug.sethook()  -- HAProxy's would count every instruction
  local kept = txn:get_priv()
  if kept and kept.deadline then return reply_on(txn, kept) end
  local request, reply = serve(txn, kept)
  if not reply then return act.CONTINUE end
  if WAITS[reply] then
    if not (request and request.is_over or channels.is_closed(txn.req)) then return channels.again_in(WAITS[reply]) end
    if request then requests.left(request) end
    return act.DENY
  end
  requests.finish(request, request.is_failed_stream and 502 or reply.status)
  kept = {text = replies.text(request, reply), sent = 0, deadline = links.now() + LINGER_S}
  kept.has_more = request.head.is_chunked or (request.head.length or 0) > (request.buffered or 0)
  txn:set_priv(kept)
  return reply_on(txn, kept)
end)

core.register_converters("is_shared", fleet.shares_with)

-- From the log format. A request that has been answered is no longer there.
core.register_converters("client_ended", function(id)
  local request = requests.find(id)
  if request then requests.left(request) end
  return "-"
end)
"""

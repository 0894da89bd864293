"""One attempt at a server. Its answer is held back until it has begun; if it is dropped, HAProxy tries again."""

from __future__ import annotations

SOURCE = r"""
local relay = {}
local KEPT_BACK = {
  host = true, connection = true, ["keep-alive"] = true, upgrade = true, te = true, trailer = true, expect = true,
  authorization = true, ["proxy-authorization"] = true, ["x-api-key"] = true, ["x-gpufleet"] = true,
  ["accept-encoding"] = true, ["content-length"] = true, ["transfer-encoding"] = true, ["content-type"] = true,
}
local WORTH_A_RETRY = {[401] = true, [404] = true, [408] = true, [429] = true}
local STREAMS = {["text/event-stream"] = true, ["application/x-ndjson"] = true}
local ERRORS = {'{"error"', 'data: ?{"error"', "event: ?error"}  -- how an engine's line begins that reports one

-- Puts the request for the attempt's server in the client's place. `fields` describe `text`.
function relay.send(txn, request, attempt, fields, text)
  for _, it in ipairs(request.head.fields) do
    -- Ollama refuses an origin that it does not know, which still guards it from those that the gateway does not.
    if not (KEPT_BACK[it[1]] or it[1] == "origin" and request.origin) then fields[#fields + 1] = it end
  end
  if request.is_over then return end  -- its client left while it was read
  attempt.request, attempt.heard, attempt.seen = request, links.now(), 0
  requests.attach(request, attempt)
  txn:set_priv(attempt)
  txn:set_var("txn.attempt", request.id .. " " .. request.attempts)
  fleet.aim(txn, attempt.server)
  local line = ("%s %s %s"):format(request.method, attempt.target or request.path, request.version)
  local head = http.request(attempt.server, line, fields)
  local fitting = attempt.is_upload and #text or math.max(channels.ROOM - #head, 0)
  txn.req:set(head .. text:sub(1, fitting))
  if fitting < #text then
    attempt.text, attempt.sent = text, fitting
    txn:set_var("txn.more", true)
  end
end

-- Sends what did not fit the buffer. A byte always stays behind, or HAProxy would take the buffer away.
core.register_action("rest", {"tcp-req"}, function(txn)
  local attempt, channel = txn:get_priv(), txn.req
  if attempt.text and channels.output(channel) == 0 then
    local piece = attempt.text:sub(attempt.sent + 1, attempt.sent + channels.ROOM - channels.input(channel))
    channel:set(channels.data(channel) .. piece)  -- in 2.6, append() puts it in front
    attempt.sent, attempt.pause = attempt.sent + #piece, 0
    if attempt.sent == #attempt.text then attempt.text = nil else channel:forward(channels.input(channel) - 1) end
  end
  attempt.pause = math.min((attempt.pause or 0) + 1, 100)
  return attempt.text and channels.again_in(attempt.pause) or act.CONTINUE
end)

-- The attempt has ended with no answer to pass on.
function relay.fail(request)
  local attempt, server = request.attempt, request.attempt.server
  requests.detach(request)
  table.insert(request.failures, attempt)
  server.down = server.down or not attempt.is_connected
  server.checked = math.min(server.checked, links.now() - 9)  -- soon, though not for each bad request
  -- After a reload the next attempt is the new worker's, and so is the usage line, if HAProxy can send it the body.
  if core.get_info().Stopping == 1 then
    if request.is_detoured then requests.finish(request, 503) else requests.forget(request) end
  end
end

-- Whether an error follows what `before` matches. Most pieces lack the word, which is quicker to look for.
local function has_error(text, before)
  if not text:find("error", 1, true) then return false end
  for _, mark in ipairs(ERRORS) do
    if text:find(before .. mark) then return true end
  end
end

local function has_failed(status, body)
  return status >= 500 or WORTH_A_RETRY[status] or status == 200 and has_error(body, "^")
end

local function keep_refusal(request, attempt, head, body)
  if not (head.status == 404 and health.lacks(attempt.server, attempt.model)) then
    request.refusal = {status = head.status, fields = head.fields, text = body, attempt = attempt}
  end
end

-- The first of the body, and whether that is all. Nil until there is something to pass on.
local function begin(txn, attempt, text)
  local request, head = attempt.request, http.head(text)
  if not (head and head.status) then return nil end
  if request.method == "HEAD" then head.is_chunked, head.length = false, 0 end
  local read = http.reader(head)
  local body, is_last = read(text:sub(head.size + 1))
  -- Engines send a stream's head before they have done anything.
  if body == "" and not is_last then return nil end
  if attempt.model and has_failed(head.status, body) then
    keep_refusal(request, attempt, head, body)
    -- What it lacks may be a route of a later release, or a response that another server has stored.
    attempt.is_blameless = head.status == 404 and not body:find("model", 1, true)
    attempt.is_cut = is_last or #text > channels.ROOM
    return nil
  end
  if request.is_metered and head.status < 400 then balancing.served(request, attempt) end
  request.status, request.first_byte = head.status, links.now() - request.began
  attempt.read, attempt.ends_by_closing = read, not (head.is_chunked or head.length)
  -- Over HTTP/1.0 only its last event tells a whole stream from one that broke off.
  attempt.owes_ending = attempt.ends_by_closing and request.is_metered and head.status == 200
    and STREAMS[(head.named["content-type"] or ""):match("^[^;]*")]
  txn:set_var("txn.begun", true)
  intake.let_go(request)
  return body, is_last
end

-- Whether the answer is over.
local function pass_on(txn, attempt)
  local request, text = attempt.request, channels.data(txn.res)
  local body, is_last
  if attempt.read then body, is_last = attempt.read(text) else body, is_last = begin(txn, attempt, text) end
  attempt.seen, attempt.heard = body and 0 or #text, links.now()
  if not body then return false end
  attempt.server.heard, request.last_piece = attempt.heard, body ~= "" and body:sub(-2048) or request.last_piece
  local joined = (attempt.edge or "\n") .. body  -- a mark may be cut in two
  attempt.edge = joined:sub(-16)
  if request.status == 200 and has_error(joined, "\n") then request.status = 502 end
  if attempt.owes_ending then attempt.owes_ending = not requests.has_ending((request.tail or "") .. body) end
  if request.is_metered and request.status < 400 then usage.count(request, body) end
  if is_last then
    requests.finish(request, request.status)
    txn:unset_var("txn.attempt")  -- so the log need not ask
  else
    txn.res:forward(channels.input(txn.res))
  end
  return is_last
end

local function ended(attempt)
  local request = attempt.request
  if request.attempt ~= attempt then return end
  if not attempt.read then return relay.fail(request) end
  local is_whole = attempt.ends_by_closing and not (attempt.is_cut or attempt.owes_ending)
  requests.finish(request, is_whole and request.status or 502)
end

-- Runs whenever the server sends something, and once a second.
core.register_action("answer", {"tcp-res"}, function(txn)
  debug.sethook()
  local attempt = txn:get_priv()
  attempt.is_connected = true
  local has_more = not attempt.is_cut and channels.input(txn.res) > attempt.seen
  if has_more and pass_on(txn, attempt) then return act.CONTINUE end
  if not attempt.is_upload and links.now() - attempt.heard > fleet.table.idle_timeout then
    attempt.is_cut, attempt.request.is_late = true, true
  end
  if not (attempt.is_cut or channels.is_closed(txn.res)) then return channels.again_in(1000) end
  local is_begun = attempt.read and not attempt.is_cut  -- then what has come of it is passed on
  ended(attempt)
  return is_begun and act.CONTINUE or act.DENY
end)

-- For a request that HAProxy cannot retry itself: a short one that it can goes to `again`, and stands for it.
function relay.detour(txn, request)
  local mark = {"x-gpufleet", request.id .. " again"}
  request.waiting, request.is_detoured = links.now(), true
  txn:set_var("txn.again", true)
  txn.req:set(http.text("POST / HTTP/1.1", {{"host", "localhost"}, {"connection", "close"}, mark}))
end

-- From the log format, which is all that runs however a connection ends.
core.register_converters("attempt_ended", function(text)
  local id, number = text:match("^(%S+) (%d+)$")
  local request = requests.find(id)
  if request and request.attempt and request.attempts == tonumber(number) then ended(request.attempt) end
  return "-"
end)

return relay
"""

"""The requests in flight. Each ends once, with its usage line, however many servers it has tried."""

from __future__ import annotations

SOURCE = r"""
local requests = {}
local ENDINGS = {"data: [DONE]", '"done":true', '"message_stop"', '"response.completed"', '"response.incomplete"',
  '"image_generation.completed"', '"image_edit.completed"', '"speech.audio.done"', '"transcript.text.done"'}
local ORPHAN_S = 10
local running = {}  -- by id

function requests.find(id) return running[id] end

function requests.begin(request)
  request.began, request.attempts, request.failures = links.now(), 0, {}
  running[request.id] = request
end

function requests.attach(request, attempt)
  local server = attempt.server
  server.attempts[attempt], server.busy = true, server.busy + 1
  request.attempt, request.server, request.attempts, request.waiting = attempt, server, request.attempts + 1, nil
end

function requests.detach(request)
  local attempt = request.attempt
  if attempt then
    attempt.server.attempts[attempt], attempt.server.busy = nil, attempt.server.busy - 1
    attempt.is_cut, attempt.text, request.attempt, request.waiting = true, nil, nil, links.now()
  end
end

function requests.forget(request)
  running[request.id], request.is_over = nil, true
  requests.detach(request)
  limits.release(request)
  intake.let_go(request)
end

function requests.finish(request, status)
  if running[request.id] ~= request then return end
  local now = links.now()
  requests.forget(request)
  request.status = status
  -- A stream may begin with counts that only its end puts right.
  if status >= 400 then request.tokens_in, request.tokens_out = nil, nil end
  usage.write(request, now)
  metrics.record(request, now)
end

function requests.has_ending(text)
  for _, ending in ipairs(ENDINGS) do
    if text:find(ending, 1, true) then return true end
  end
end

-- Some clients hang up as soon as they have read a stream's last event.
function requests.left(request)
  requests.finish(request, requests.has_ending(request.last_piece or "") and request.status or 499)
end

-- A worker from before a reload cannot tell this one that its client has left.
core.register_task(function()
  while true do
    core.msleep(1000)
    for _, request in pairs(running) do
      if request.waiting and links.now() - request.waiting > ORPHAN_S then requests.left(request) end
    end
  end
end)

return requests
"""

"""Reading a request's body into memory, within the limits."""

from __future__ import annotations

SOURCE = r"""
local intake = {}
local PATIENCE_S = 60  -- for a body that holds memory to come
local held, garbage = 0, 0  -- bytes of bodies that are larger than a buffer

-- Left to itself, Lua collects when its memory has doubled, and a quiet gateway would keep what a burst has left.
local function discard(size)
  garbage = garbage + size
  if garbage > 16 << 20 or size == 0 and garbage > 0 then
    garbage = 0
    collectgarbage()
  end
end

core.register_task(function()
  while true do
    core.msleep(1000)
    discard(0)
  end
end)

local function hold(request, size)
  local before = request.held or 0
  held, request.held = held - before + size, size
  if before > 0 then discard(before) end
end

function intake.let_go(request)
  request.body, request.pieces = nil, nil
  if request.held then hold(request, 0) end
end

-- The body once it is whole, which `start` in the channel begins. Else nil, and "large", "slow", "crowded" or "more".
function intake.read(channel, request, start)
  local head, limit = request.head, fleet.table.max_request
  if not head.is_chunked and (head.length or 0) == 0 then return "" end
  if (head.length or 0) > limit then return nil, "large" end
  request.pieces = request.pieces or {size = 0, read = http.reader(head), start = start}
  local pieces = request.pieces
  if pieces.size > 0 and not request.held then
    local size = head.length or limit
    if held > 0 and held + size > fleet.table.max_buffered then return nil, "crowded" end
    hold(request, size)
    pieces.deadline = links.now() + PATIENCE_S
  end
  if pieces.deadline and links.now() > pieces.deadline then return nil, "slow" end
  local piece, is_last = pieces.read(channels.data(channel):sub(pieces.start))
  pieces[#pieces + 1], pieces.size, pieces.start = piece, pieces.size + #piece, 1
  if pieces.size > limit then return nil, "large" end
  if not is_last then
    channels.drop(channel)
    return nil, "more"
  end
  request.pieces = nil
  if request.held then hold(request, pieces.size) end
  return pieces[2] and table.concat(pieces) or piece
end

return intake
"""

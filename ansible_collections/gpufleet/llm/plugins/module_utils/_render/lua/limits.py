"""A key's rate, and its limit on requests at once. The counts are by its name, so a new token keeps them."""

from __future__ import annotations

SOURCE = r"""
local limits = {}
local accounts = {}

-- Nil if it may go on; else the seconds to wait, and why.
function limits.admit(request, key)
  if not (key.concurrent or key.requests_per_minute) then return nil end
  local account, now = accounts[key.name] or {running = 0, first = 1, next = 1, times = {}}, links.now()
  accounts[key.name] = account
  local times, rate = account.times, request.is_metered and key.requests_per_minute
  while account.first < account.next and times[account.first] <= now - 60 do
    times[account.first], account.first = nil, account.first + 1
  end
  if rate and account.next - account.first >= rate then
    return math.ceil(times[account.next - rate] + 60 - now), ("This key may send %d requests a minute."):format(rate)
  end
  if key.concurrent and account.running >= key.concurrent then
    return 1, ("This key may have %d requests at once."):format(key.concurrent)
  end
  if rate then times[account.next], account.next = now, account.next + 1 end
  account.running, request.account = account.running + 1, account
end

function limits.release(request)
  if request.account then request.account.running, request.account = request.account.running - 1, nil end
end

return limits
"""

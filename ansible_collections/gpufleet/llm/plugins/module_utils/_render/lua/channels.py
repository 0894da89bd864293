"""HAProxy's buffers of raw data, whose Lua changed in 2.5."""

from __future__ import annotations

SOURCE = r"""
local channels = {ROOM = BUFFER * 3 // 4}

function channels.input(channel) return (channel.input or channel.get_in_len)(channel) end

function channels.output(channel) return (channel.output or channel.get_out_len)(channel) end

function channels.data(channel) return channels.input(channel) > 0 and (channel.data or channel.dup)(channel) or "" end

-- Whether its sender has closed it. One that is only full cannot receive either.
function channels.is_closed(channel)
  if channels.input(channel) + channels.output(channel) > channels.ROOM then return false end
  if channel.may_recv then return not channel:may_recv() end
  -- 2.4 tells only by refusing data, and would wait for a buffer, which an empty request has given back.
  return (channel:is_resp() or channels.input(channel) > 0) and channel:set(channels.data(channel)) < 0
end

function channels.drop(channel)
  if channels.input(channel) > 0 then channel:set("") end
end

function channels.again_in(milliseconds)
  act.wake_time(milliseconds)
  return act.YIELD
end

return channels
"""

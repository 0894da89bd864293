"""The gateway's own short questions to servers. No client's answer goes this way: a Lua socket stalls on a long one."""

from __future__ import annotations

SOURCE = r"""
local links = {}
local CONNECT_S = 3
local timed = {}  -- by link, its deadline. A socket's own timeouts mean something else in each release of HAProxy.

function links.now()
  local now = core.now()
  return now.sec + now.usec / 1e6
end

local function close(link)
  timed[link] = nil
  link.socket:close()
end

core.register_task(function()
  while true do
    core.msleep(250)
    local now = links.now()
    for link, deadline in pairs(timed) do
      if now > deadline then
        link.late = true
        close(link)
      end
    end
  end
end)

local function answer_of(link)
  local text = link.socket:receive("*a") or ""
  local head = http.head(text)
  close(link)
  if not head then return {late = link.late} end
  local body, is_whole = http.reader(head)(text:sub(head.size + 1))
  is_whole = is_whole or not (head.is_chunked or head.length or link.late)
  return {status = head.status, text = is_whole and body or nil}
end

-- Its status, and its text if that came whole; or else whether it was too slow.
-- Only for a task: a client's action may end at any moment, and HAProxy aborts over an answer that lies unread.
function links.fetch(server, path, seconds, method, body)
  local link, fields = {socket = core.tcp()}, {body and {"content-length", #body}}
  timed[link] = links.now() + math.min(seconds, CONNECT_S)
  if link.socket:connect(server.address) then
    timed[link] = links.now() + seconds
    link.socket:send(http.request(server, (method or "GET") .. " " .. path .. " HTTP/1.1", fields) .. (body or ""))
  else
    close(link)
  end
  return answer_of(link)
end

-- All such tasks have this one function, since older releases of HAProxy never free a task's.
local jobs = {}
local function next_job() table.remove(jobs, 1)() end

-- By server, what it answers. All are asked at once, also if the client then leaves.
function links.ask(servers, path, seconds, method, body)
  local answers, left = {}, #servers
  for _, server in ipairs(servers) do
    jobs[#jobs + 1] = function()
      local ok, answer = pcall(links.fetch, server, path, seconds, method, body)
      answers[server], left = ok and answer or {}, left - 1
    end
    core.register_task(next_job)
  end
  while left > 0 do core.msleep(5) end
  return answers
end

return links
"""

"""Which servers are fit for requests."""

from __future__ import annotations

SOURCE = r"""
local health = {}
-- Engines log every check, so a server that is well is asked seldom.
local IDLE_S, SILENT_S, FIRST_PATIENCE_S, PATIENCE_S = 10, 4, 5, 10
local SHORTEST_BENCH_S, LONGEST_BENCH_S = 2, 60

-- A model's name as it is matched.
function health.plain(name) return (name:lower():gsub(":latest$", "")) end

-- Of an answer to /api/tags or /api/ps, each model's entry.
function health.entries(text)
  local found, list = {}, json.member(text, "models")
  if not list then return nil end
  json.walk(list, 1, function(_, from, to)
    local entry = list:sub(from, to)
    local name = json.decode(json.member(entry, "name") or "")
    if type(name) == "string" then found[health.plain(name)] = entry end
  end)
  return found
end

function health.entry(entries, model)
  return entries[model] or entries[model:gsub("^.*://", ""):gsub("^registry%.ollama%.ai/", ""):gsub("^library/", "")]
end

function health.lacks(server, model) return server.tags and not health.entry(server.tags, model) end

function health.reset(server)
  server.down, server.misses, server.benched, server.checked = false, 0, {}, 0
  server.tags, server.tags_text, server.version = nil, nil, nil
end

function health.is_hung(server) return server.misses >= 2 end

function health.is_well(server, model, now)
  local bench = server.benched[model]
  return not (server.down or server.draining or health.lacks(server, model) or bench and now < bench.ends)
end

-- For a server that failed a request which its like then served, so that the client was not at fault.
function health.bench(server, model, now)
  local bench = server.benched[model] or {seconds = SHORTEST_BENCH_S / 2, ends = 0}
  if now >= bench.ends then
    bench.seconds = math.min(2 * bench.seconds, LONGEST_BENCH_S)
    bench.ends, server.benched[model] = now + bench.seconds, bench
  end
end

function health.note_tags(server, answer)
  if answer.status == 200 and answer.text ~= server.tags_text then
    server.tags, server.tags_text = health.entries(answer.text or ""), answer.text
  end
end

local function check(server)
  local began, benched, is_ollama = links.now(), server.benched, server.engine == "ollama"
  local patience = server.misses == 0 and FIRST_PATIENCE_S or PATIENCE_S
  local answer = links.fetch(server, is_ollama and "/api/tags" or server.health or "/health", patience)
  if benched ~= server.benched then return end  -- another server has its address by now
  local is_sending = server.heard > began  -- so it is only busy
  server.checked = links.now()
  server.misses = answer.late and not is_sending and server.misses + 1 or 0
  server.down = not (answer.status == 200 or answer.status == 401 or answer.late and is_sending)
  if is_ollama then health.note_tags(server, answer) end
  if server.down then server.version = nil end
  -- A request that it has not begun goes elsewhere. One that it has begun can only fail, so that waits longer.
  for attempt in pairs(server.attempts) do
    attempt.is_cut = attempt.is_cut or server.misses >= (attempt.read and 3 or 2)
  end
end

local function is_due(server, now)
  local is_silent = server.busy > 0 and now - server.heard > SILENT_S
  local is_lacking = false
  for model in pairs(server.names) do is_lacking = is_lacking or health.lacks(server, model) end
  return server.down or now - server.checked >= ((is_silent or is_lacking) and SILENT_S or IDLE_S)
end

-- Until it has left the table and its last request has ended. Then it calls `forget`.
function health.watch(server, forget)
  core.register_task(function()
    while not server.gone or server.busy > 0 do
      if is_due(server, links.now()) then
        local ok, problem = pcall(check, server)
        if not ok then core.Warning(problem) end
      end
      core.msleep(1000)
    end
    forget()
  end)
end

return health
"""

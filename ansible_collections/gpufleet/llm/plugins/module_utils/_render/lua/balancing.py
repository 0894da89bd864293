"""Which model and server a request goes to."""

from __future__ import annotations

SOURCE = r"""
local balancing = {}
local REMEMBERED, MOST_TRIES = 20000, 3
local recent, older, count, picks = {}, {}, 0, 0  -- by a conversation's hash, where it went

function balancing.recall(hashes)
  for _, hash in ipairs(hashes) do
    local place = recent[hash] or older[hash]
    if place then return place end
  end
end

local function remember(hashes, server, model)
  server.places = server.places or {}
  server.places[model] = server.places[model] or {server = server, model = model}
  for _, hash in ipairs(hashes) do
    if count >= REMEMBERED then recent, older, count = {}, recent, 0 end
    count, recent[hash] = count + (recent[hash] and 0 or 1), server.places[model]
  end
end

-- A request that this server has taken shows that others of its kind were at fault, and not the client.
function balancing.served(request, attempt)
  local server, model = attempt.server, attempt.model
  server.benched[model] = nil
  for _, it in ipairs(request.failures) do
    if it.is_connected and not it.is_blameless and it.model == model and it.server.engine == server.engine then
      health.bench(it.server, model, links.now())
    end
  end
  remember(request.hashes or {}, server, model)
end

-- The models to try, in order. A conversation stays on its side of a canary.
function balancing.models(route, key, place)
  local models, total, drawn, kept = {}, 0, nil, nil
  for _, target in ipairs(route.to) do
    if target.weight > 0 then
      models[#models + 1], total = target.model, total + target.weight
      if math.random() * total < target.weight then drawn = #models end
      if place and place.model == target.model then kept = #models end
    end
  end
  if drawn then table.insert(models, 1, table.remove(models, kept or drawn)) end
  if route.fallback and fleet.allows(key, route.fallback) then models[#models + 1] = route.fallback end
  return models
end

function balancing.speaks(server, path) return server.engine == "ollama" or path:sub(1, 5) ~= "/api/" end

local function least_busy(servers, is_fit, place)
  local best, kept
  for _, it in ipairs(servers) do
    if is_fit(it) then
      if not best or it.busy < best.busy or it.busy == best.busy and it.picked < best.picked then best = it end
      if place and place.server == it then kept = it end
    end
  end
  return kept and kept.busy <= 1.25 * best.busy + 2 and kept or best
end

-- The next server and its model. Those that seem unwell are the last resort, unless they hang.
function balancing.pick(request)
  local now, place = links.now(), request.place
  if request.attempts >= MOST_ATTEMPTS then return nil end
  for _, must_be_well in ipairs({true, false}) do
    for _, model in ipairs(request.models) do
      local tried, reached = {}, 0
      for _, it in ipairs(request.failures) do
        if it.model == model then tried[it.server], reached = true, reached + (it.is_connected and 1 or 0) end
      end
      -- A request that crashes servers must not get to all of them.
      local server = reached < MOST_TRIES and least_busy(fleet.servers_of(model), function(it)
        if tried[it] or it.draining or not balancing.speaks(it, request.path) then return false end
        return health.is_well(it, model, now) or not (must_be_well or health.is_hung(it))
      end, place)
      if server then
        picks = picks + 1
        -- Follow-up turns take no turn from it, so that new conversations are dealt out evenly.
        if not (place and place.server == server) then server.picked = picks end
        return server, model
      end
    end
  end
end

return balancing
"""

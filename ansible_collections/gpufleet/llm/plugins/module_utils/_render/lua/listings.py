"""What clients ask on connecting, answered for the whole fleet and for what the key may see."""

from __future__ import annotations

SOURCE = r"""
local listings = {paths = {}}
local PATIENCE_S = 3
local quote = json.quote

local function sorted(set)
  local names = {}
  for name in pairs(set) do names[#names + 1] = name end
  table.sort(names)
  return names
end

-- Calls visit(server, model) for each server that the route can lead to, until that gives something.
function listings.find(route, key, visit)
  local models = {}
  for _, it in ipairs(route.to) do models[#models + 1] = it.weight > 0 and it.model or nil end
  models[#models + 1] = route.fallback and fleet.allows(key, route.fallback) and route.fallback or nil
  for _, model in ipairs(models) do
    for _, server in ipairs(fleet.servers_of(model)) do
      local found = visit(server, model)
      if found then return found end
    end
  end
end

local function each_route(key, entry_of)
  local entries, routes = {}, fleet.routes
  for _, name in ipairs(sorted(routes)) do
    entries[#entries + 1] = fleet.allows(key, name) and entry_of(routes[name]) or nil
  end
  return entries
end

local function openai_entry(route, key)
  -- Anthropic's clients read the last three.
  return listings.find(route, key, function()
    return ('{"id":%s,"object":"model","created":0,"owned_by":%s,"type":"model","display_name":%s,"created_at":%s}')
      :format(quote(route.name), quote(fleet.table.fleet), quote(route.name), '"1970-01-01T00:00:00Z"')
  end)
end

listings.paths["/v1/models"] = function(request)
  local entries = each_route(request.key, function(route) return openai_entry(route, request.key) end)
  return replies.of('{"object":"list","has_more":false,"data":[' .. table.concat(entries, ",") .. "]}")
end

listings.paths["/v1/models/"] = function(request)
  local id = request.path:sub(12):gsub("%%(%x%x)", function(digits) return string.char(tonumber(digits, 16)) end)
  local route = fleet.allows(request.key, health.plain(id)) and fleet.routes[health.plain(id)]
  if not route then return replies.unknown_model(request) end
  local entry = openai_entry(route, request.key)
  return entry and replies.of(entry) or replies.no_server(request)
end

local function renamed(entry, name)
  name = quote(name:find(":[^/]*$") and name or name .. ":latest")
  local members = {'"name":' .. name, '"model":' .. name}
  json.walk(entry, 1, function(member, from, to)
    if member ~= "name" and member ~= "model" then
      members[#members + 1] = quote(member) .. ":" .. entry:sub(from, to)
    end
  end)
  return "{" .. table.concat(members, ",") .. "}"
end

-- `held` has each server's entries. A key that manages the servers also sees what the spec does not declare.
local function ollama_list(request, held, stand_in)
  local key = request.key
  local entries = each_route(key, function(route)
    local entry = listings.find(route, key, function(server, model) return health.entry(held[server] or {}, model) end)
      or listings.find(route, key, function(server) return server.engine == "ollama" and stand_in end)
    return entry and renamed(entry, route.name)
  end)
  local others = {}
  for _, here in pairs(key.manage and held or {}) do
    for name, entry in pairs(here) do
      if not fleet.routes[name] and fleet.allows(key, name) then others[name] = entry end
    end
  end
  for _, name in ipairs(sorted(others)) do entries[#entries + 1] = others[name] end
  return replies.of('{"models":[' .. table.concat(entries, ",") .. "]}")
end

-- The health checks keep these. Only a key that manages models needs them to the second.
function listings.tags(is_urgent)
  local stale, held = {}, {}
  for _, it in ipairs(fleet.ollamas()) do stale[#stale + 1] = (is_urgent or not it.tags) and it or nil end
  for server, answer in pairs(links.ask(stale, "/api/tags", PATIENCE_S)) do health.note_tags(server, answer) end
  for _, it in ipairs(fleet.listed) do held[it] = it.tags end
  return held
end

listings.paths["/api/tags"] = function(request)
  local unknown = '{"modified_at":"1970-01-01T00:00:00Z","size":0,"digest":"' .. ("0"):rep(64) .. '","details":{}}'
  return ollama_list(request, listings.tags(request.key.manage), unknown)
end

listings.paths["/api/ps"] = function(request)
  local held = {}
  for server, answer in pairs(links.ask(fleet.ollamas(), "/api/ps", PATIENCE_S)) do
    held[server] = answer.status == 200 and health.entries(answer.text or "") or nil
  end
  return ollama_list(request, held)
end

local function padded(version)
  return (version:gsub("%d+", function(digits) return ("0"):rep(9 - #digits) .. digits end))
end

-- The oldest, since clients choose by it what to ask for.
listings.paths["/api/version"] = function(request)
  local unknown, oldest = {}, nil
  for _, it in ipairs(fleet.ollamas()) do unknown[#unknown + 1] = not it.version and it or nil end
  for server, answer in pairs(links.ask(unknown, "/api/version", PATIENCE_S)) do
    server.version = answer.status == 200 and json.member(answer.text or "", "version") or nil
  end
  for _, it in ipairs(fleet.ollamas()) do
    if it.version and (not oldest or padded(it.version) < padded(oldest)) then oldest = it.version end
  end
  if oldest then return replies.of('{"version":' .. oldest .. "}") end
  return replies.refusal(request, 503, "no_server", "No Ollama server of this fleet is up.")
end

-- Clients look for these very words.
listings.paths["/"] = function() return replies.of("Ollama is running", "text/plain") end

return listings
"""

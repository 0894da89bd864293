"""What Prometheus reads: the gateway's own series, and the engines' through it."""

from __future__ import annotations

SOURCE = r"""
local metrics = {}
local BUCKETS = {0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300}
local counters = {requests_total = {}, tokens_total = {}, retries_total = {}}  -- by their labels
local histograms = {first_byte_seconds = {}, duration_seconds = {}}

local function add(name, labels, amount) counters[name][labels] = (counters[name][labels] or 0) + amount end

local function observe(name, labels, seconds)
  local it = histograms[name][labels] or {sum = 0, count = 0}
  histograms[name][labels], it.sum, it.count = it, it.sum + seconds, it.count + 1
  local at = 1
  while BUCKETS[at] and seconds > BUCKETS[at] do at = at + 1 end
  it[at] = (it[at] or 0) + 1
end

local function label(name, value)
  return (',%s="%s"'):format(name, (value or ""):gsub('["\\]', "\\%0"):gsub("%c", ""))
end

local function of_server(server) return label("server", server.name) .. label("node", server.node) end

function metrics.retried(server) add("retries_total", of_server(server), 1) end

local of_model = json.remembering(function(name) return label("model", name) end)
local of_key = json.remembering(function(name) return label("key", name) end)

function metrics.record(request, ended)
  local model = of_model(request.model)
  local labels = of_key(request.key and request.key.name) .. model
  add("requests_total", labels .. ',status="' .. request.status .. '"', 1)
  if request.tokens_in then add("tokens_total", labels .. ',direction="in"', request.tokens_in) end
  if request.tokens_out then add("tokens_total", labels .. ',direction="out"', request.tokens_out) end
  if request.is_metered and request.first_byte and request.status < 400 then
    observe("first_byte_seconds", model, request.first_byte)
    observe("duration_seconds", model, ended - request.began)
  end
end

local function gauges()
  local found, now = {replicas = {}, healthy_replicas = {}, server_up = {}, server_requests = {}}, links.now()
  for model, it in pairs(fleet.models) do
    local labels, healthy = label("model", it.name), 0
    for _, server in ipairs(it.servers) do healthy = healthy + (health.is_well(server, model, now) and 1 or 0) end
    found.replicas[labels], found.healthy_replicas[labels] = #it.servers, healthy
  end
  for _, it in ipairs(fleet.listed) do
    found.server_up[of_server(it)], found.server_requests[of_server(it)] = it.down and 0 or 1, it.busy
  end
  found.certificate_expiry_seconds = {[""] = fleet.table.certificate_expiry}
  return found
end

local function exposition()
  local lines = {}
  local function title(name, kind) lines[#lines + 1] = ("# TYPE gpufleet_gateway_%s %s"):format(name, kind) end
  local function sample(name, labels, value)
    lines[#lines + 1] = ('gpufleet_gateway_%s{fleet="%s"%s} %s'):format(name, fleet.table.fleet, labels, value)
  end
  counters.usage_errors_total = {[""] = usage.errors}
  for kind, series in pairs({counter = counters, gauge = gauges()}) do
    for name, values in pairs(series) do
      title(name, kind)
      for labels, value in pairs(values) do sample(name, labels, value) end
    end
  end
  for name, values in pairs(histograms) do
    title(name, "histogram")
    for labels, it in pairs(values) do
      local below = 0
      for at = 1, #BUCKETS + 1 do
        below = below + (it[at] or 0)
        sample(name .. "_bucket", labels .. label("le", tostring(BUCKETS[at] or "+Inf")), below)
      end
      sample(name .. "_sum", labels, it.sum)
      sample(name .. "_count", labels, it.count)
    end
  end
  return table.concat(lines, "\n") .. "\n"
end

local function path_of(server)
  return ("/servers/%s/%s/metrics"):format(server.node:gsub("[^%w_.-]", "_"), server.name)
end

local function targets(host)
  local found, quote = {}, json.quote
  for _, it in ipairs(fleet.listed) do
    if it.engine ~= "ollama" and it.engine ~= "custom" then  -- which have none, or may not
      found[#found + 1] = (
        '{"targets":[%s],"labels":{"__metrics_path__":%s,"fleet":%s,"server":%s,"node":%s,"engine":%s,"instance":%s}}'
      ):format(
        quote(host), quote(path_of(it)), quote(fleet.table.fleet), quote(it.name), quote(it.node), quote(it.engine),
        quote(it.node .. "/" .. it.name)
      )
    end
  end
  return "[" .. table.concat(found, ",") .. "]"
end

core.register_action("scrape", {"http-req"}, function(txn)
  local path = txn.sf:path()
  for _, server in ipairs(fleet.listed) do
    if path == path_of(server) then
      fleet.aim(txn, server)
      if server.api_key then txn:set_var("txn.bearer", http.bearer(server)) end
    end
  end
end)

core.register_service("metrics", "http", function(applet)
  local status, content_type, text = 200, "text/plain; version=0.0.4", nil
  if applet.path == "/metrics" then
    text = exposition()
  elseif applet.path == "/targets" then
    content_type, text = "application/json", targets((applet.headers.host or {})[0])
  else
    status, text = 404, "See /metrics and /targets.\n"
  end
  applet:set_status(status)
  applet:add_header("content-type", content_type)
  applet:add_header("content-length", tostring(#text))
  applet:start_response()
  applet:send(text)
end)

return metrics
"""

"""The token counts of answers, and the line that each request leaves."""

from __future__ import annotations

SOURCE = r"""
local usage = {errors = 0}
local COUNTS = {
  prompt_tokens = "tokens_in", input_tokens = "tokens_in", prompt_eval_count = "tokens_in",
  completion_tokens = "tokens_out", output_tokens = "tokens_out", eval_count = "tokens_out",
}
local OVERLAP, DAY_S, KEYLESS_A_MINUTE = 64, 86400, 60
local LINE = '{"time":"%s.%03dZ","key":%s,"method":%s,"path":%s,"asked":%s,"model":%s,"server":%s,"node":%s,'
  .. '"status":%d,"attempts":%d,"first_byte_ms":%s,"duration_ms":%.1f,"tokens_in":%s,"tokens_out":%s}\n'

-- A model's own words cannot pass for a count, since their quotes are escaped. The last of each counts.
function usage.count(request, piece)
  local text = (request.tail or "") .. piece
  request.tail = text:sub(-OVERLAP)
  for _, ending in ipairs({'_tokens"', 'eval_count"'}) do
    local _, at = text:find(ending, 1, true)
    while at do
      local count = text:match("^%s*:%s*(%d+)%D", at + 1)
      local field = count and COUNTS[text:sub(math.max(at - 20, 1), at):match('"([%l_]+)"$')]
      if field then request[field] = math.tointeger(tonumber(count)) end
      _, at = text:find(ending, at, true)
    end
  end
end

local function file_of(time) return USAGE .. os.date("!/%Y-%m-%d.jsonl", time) end

local file, opened, second, pruned
local function open(now)
  if file then file:close() end
  file, opened, second = io.open(file_of(now), "a+"), now, os.date("!%Y-%m-%dT%H:%M:%S", now)
  -- A full disk may have left half a line.
  if file and file:seek("end", -1) and file:read(1) ~= "\n" then file:write("\n") end
  local kept = fleet.table.usage_days
  if pruned ~= now // DAY_S - kept then
    pruned = now // DAY_S - kept
    for age = kept + 1, kept + 3660 do os.remove(file_of(math.max(now - age * DAY_S, 0))) end
  end
end

local keyless, minute = 0, 0
local function is_flood(request, now)
  if request.status ~= 401 or request.key then return false end
  keyless, minute = minute == now // 60 and keyless + 1 or 1, now // 60
  return keyless > KEYLESS_A_MINUTE
end

local function printable(letter) return ("%%%02X"):format(letter:byte()) end

local quote = json.remembering(json.quote)
local quote_path = json.remembering(function(path) return json.quote((path:gsub("[^!-~]", printable))) end)

function usage.write(request, ended)
  local now, server = math.floor(ended), request.server or {}
  if is_flood(request, now) then return end  -- or anyone could fill the disk
  -- Anew each second: the day ends, and someone may move the file.
  if opened ~= now then open(now) end
  local line = LINE:format(
    second, math.floor(ended % 1 * 1000), quote(request.key and request.key.name),
    quote(request.method:sub(1, 16)), quote_path(request.path:sub(1, 200)),
    quote(request.asked), quote(request.model), quote(server.name), quote(server.node),
    request.status, request.attempts, request.first_byte and ("%.1f"):format(1000 * request.first_byte) or "null",
    1000 * (ended - request.began), request.tokens_in or "null", request.tokens_out or "null"
  )
  if not (file and file:write(line) and file:flush()) then usage.errors, opened = usage.errors + 1, nil end
end

return usage
"""

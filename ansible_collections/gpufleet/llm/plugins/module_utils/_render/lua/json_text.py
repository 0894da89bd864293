"""JSON, for which HAProxy's Lua has no library. A request is never decoded whole: only walked, to any depth."""

from __future__ import annotations

SOURCE = r"""
local json = {}
local byte, find, sub = string.byte, string.find, string.sub
local QUOTE, COMMA, BACKSLASH, ARRAY, OBJECT = byte('",\\[{', 1, 5)
local ESCAPES = {b = "\b", f = "\f", n = "\n", r = "\r", t = "\t"}

local steps = 0
local function take_turns()
  steps = steps + 1
  if steps % 20000 == 0 and coroutine.isyieldable() then core.yield() end
end

local function past_string(text, at)
  repeat
    at = find(text, '"', at + 1, true)
    if not at then return nil end
    local before = at
    repeat
      before = before - 1
      take_turns()
    until byte(text, before) ~= BACKSLASH
  until (at - before) % 2 == 1
  return at + 1
end

local function past_value(text, at)
  local first = byte(text, at)
  if first == QUOTE then return past_string(text, at) end
  if first ~= ARRAY and first ~= OBJECT then return text:match("^[%w.+-]+()", at) end
  local depth = 0
  repeat
    at = text:match('^[^%[%]{}"]*()', at)
    local mark = byte(text, at)
    if mark == QUOTE then
      at = past_string(text, at)
    elseif mark then
      depth, at = depth + ((mark == ARRAY or mark == OBJECT) and 1 or -1), at + 1
      take_turns()
    end
  until depth == 0 or not (mark and at)
  return depth == 0 and at or nil
end

local function unescaped(letter, digits)
  local code = letter == "u" and #digits == 4 and tonumber(digits, 16)
  return code and utf8.char(code) or (ESCAPES[letter] or letter) .. digits
end

-- The string from `from` to `to`. Nil for another value, or one too long to be a name.
function json.string(text, from, to, longest)
  if byte(text, from) ~= QUOTE or to - from > (longest or 4096) then return nil end
  return (sub(text, from + 1, to - 1):gsub("\\(.)(%x?%x?%x?%x?)", unescaped))
end

-- Calls visit(name, from, to) for each member of the object or array at `at`. Gives its end, or nil if malformed.
function json.walk(text, at, visit)
  local opening = byte(text, at)
  if opening ~= ARRAY and opening ~= OBJECT then return nil end
  local closing = opening + 2
  at = text:match("^%s*()", at + 1)
  if byte(text, at) == closing then return at + 1 end
  while true do
    local name
    if opening == OBJECT then
      local past = byte(text, at) == QUOTE and past_string(text, at)
      name = past and (json.string(text, at, past - 1) or "")
      at = past and text:match("^%s*:%s*()", past)
    end
    local past = at and past_value(text, at)
    if not past then return nil end
    visit(name, at, past - 1)
    take_turns()
    at = text:match("^%s*()", past)
    if byte(text, at) ~= COMMA then return byte(text, at) == closing and at + 1 or nil end
    at = text:match("^%s*()", at + 1)
  end
end

-- The text of a member of the object `text`.
function json.member(text, wanted)
  local found
  json.walk(text, text:match("^%s*()"), function(name, from, to)
    if name == wanted then found = sub(text, from, to) end
  end)
  return found
end

function json.decode(text)
  local first = byte(text)
  if first == QUOTE then return json.string(text, 1, #text, #text) end
  if first ~= ARRAY and first ~= OBJECT then return tonumber(text) or text == "true" or nil end
  local value = {}
  json.walk(text, 1, function(name, from, to) value[name or #value + 1] = json.decode(sub(text, from, to)) end)
  return value
end

local function escaped(letter) return ("\\u%04x"):format(byte(letter)) end

function json.quote(text)
  return text and '"' .. text:gsub('[%c"\\]', escaped) .. '"' or "null"
end

-- For a function of a name, of which few come again and again.
function json.remembering(work_out)
  local known, count = {}, 0
  return function(name)
    local key = name or false
    if not known[key] then
      if count == 1000 then known, count = {}, 0 end
      known[key], count = work_out(name), count + 1
    end
    return known[key]
  end
end

return json
"""

"""Answers to clients, each error in the form that the route's clients read."""

from __future__ import annotations

SOURCE = r"""
local replies = {}

function replies.start(applet, request, status, headers, length)
  request.status = status
  applet:set_status(status)
  for _, it in ipairs(headers) do
    if not (request.origin and it[1]:find("^access%-control%-")) then applet:add_header(it[1], it[2]) end
  end
  if request.origin then
    applet:add_header("access-control-allow-origin", request.origin)
    applet:add_header("access-control-expose-headers", "*")
    applet:add_header("vary", "Origin")
  end
  if length and status ~= 204 then applet:add_header("content-length", tostring(length)) end
  applet:start_response()
end

function replies.whole(applet, request, status, headers, text)
  replies.start(applet, request, status, headers, #text)
  if text ~= "" and request.method ~= "HEAD" then applet:send(text) end
end

function replies.text(applet, request, text, content_type, status)
  replies.whole(applet, request, status or 200, {{"content-type", content_type or "application/json"}}, text)
end

function replies.error(request, code, message)
  local form = request.path:sub(1, 5) == "/api/" and '{"error":%s,"code":"%s"}'
    or '{"type":"error","error":{"message":%s,"type":"gateway_error","code":"%s"}}'
  return form:format(json.quote(message), code)
end

function replies.refuse(applet, request, status, code, message, header)
  local headers = {{"content-type", "application/json"}, header}
  replies.whole(applet, request, status, headers, replies.error(request, code, message))
end

-- Also for a model that the key may not use, which it is not to learn of.
function replies.unknown_model(applet, request)
  replies.refuse(applet, request, 404, "model_not_found", "There is no such model for this key. See /v1/models.")
end

function replies.no_server(applet, request)
  replies.refuse(applet, request, 503, "no_server", "No server of this model is up. Try again.", {"retry-after", "5"})
end

return replies
"""

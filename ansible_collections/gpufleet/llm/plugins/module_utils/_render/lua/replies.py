"""The gateway's own answers, each error in the form that the route's clients read."""

from __future__ import annotations

SOURCE = r"""
local replies = {}

function replies.of(text, content_type, status)
  return {status = status or 200, fields = {{"content-type", content_type or "application/json"}}, text = text}
end

function replies.refusal(request, status, code, message, field)
  local form = request.path:sub(1, 5) == "/api/" and '{"error":%s,"code":"%s"}'
    or '{"type":"error","error":{"message":%s,"type":"gateway_error","code":"%s"}}'
  local reply = replies.of(form:format(json.quote(message), code), nil, status)
  reply.fields[2] = field
  return reply
end

-- Also for a model that the key may not use, which it is not to learn of.
function replies.unknown_model(request)
  return replies.refusal(request, 404, "model_not_found", "There is no such model for this key. See /v1/models.")
end

function replies.no_server(request)
  return replies.refusal(request, 503, "no_server", "No server of this model is up. Try again.", {"retry-after", 5})
end

function replies.text(request, reply)
  local fields = {reply.status ~= 204 and {"content-length", #reply.text} or nil}
  for _, it in ipairs(reply.fields) do
    if it[1] ~= "content-length" and it[1] ~= "transfer-encoding" then fields[#fields + 1] = it end
  end
  return http.text(("HTTP/1.1 %d "):format(reply.status), fields) .. (request.method == "HEAD" and "" or reply.text)
end

return replies
"""

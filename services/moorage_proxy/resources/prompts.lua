-- Puts the start of a request's prompt in a header, for the load balancer to hash.
local SEARCHED, KEPT = 262144, 128

local function after(text, key, from)
  return select(2, text:find('"' .. key .. '"%s*:', from))
end

local function first_string(text, from)
  local start = text:find('"', from, true)
  local own = start and text:sub(start + 1, start + KEPT) or ""
  local unescaped = own:gsub("\\.", "..")
  return own:sub(1, (unescaped:find('"', 1, true) or KEPT + 1) - 1)
end

local function start_of_prompt(text)
  local at = after(text, "messages", 1)
  if at then
    at = after(text, "content", at)
    if at and text:find("^%s*%[", at + 1) then
      at = after(text, "text", at)
    end
  else
    at = after(text, "prompt", 1) or after(text, "instructions", 1) or after(text, "input", 1)
  end
  return at and first_string(text, at + 1) or ""
end

function envoy_on_request(handle)
  handle:headers():remove("x-moorage-prompt")
  local body = handle:body()
  local start = body and start_of_prompt(body:getBytes(0, math.min(body:length(), SEARCHED))) or ""
  if start ~= "" then
    handle:headers():add("x-moorage-prompt", handle:base64Escape(start))
  end
end

function envoy_on_response() end

-- Removes the console's cookie and, where the route asks, puts the start of the prompt in a header to be hashed.
-- filters.py puts COOKIE in front of this.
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

local function remove_console_cookie(headers)
  local kept = {}
  for pair in (headers:get("cookie") or ""):gmatch("[^;]+") do
    if pair:match("^%s*([^=]-)%s*=") ~= COOKIE then
      kept[#kept + 1] = pair:match("^%s*(.*)")
    end
  end
  headers:remove("cookie")
  if #kept > 0 then
    headers:add("cookie", table.concat(kept, "; "))
  end
end

function envoy_on_request(handle)
  remove_console_cookie(handle:headers())
  handle:headers():remove("x-moorage-prompt")
  local body = handle:filterContext():get("prompt") and handle:body()
  local start = body and start_of_prompt(body:getBytes(0, math.min(body:length(), SEARCHED))) or ""
  if start ~= "" then
    handle:headers():add("x-moorage-prompt", handle:base64Escape(start))
  end
end

-- A replica must not set the console's cookie either.
function envoy_on_response(handle)
  local headers, kept = handle:headers(), {}
  for index = 0, headers:getNumValues("set-cookie") - 1 do
    local cookie = headers:getAtIndex("set-cookie", index)
    -- A browser sends a cookie without a name back as its value alone.
    if cookie:match("^[%s=]*([^%s=;]*)") ~= COOKIE then
      kept[#kept + 1] = cookie
    end
  end
  headers:remove("set-cookie")
  for _, cookie in ipairs(kept) do
    headers:add("set-cookie", cookie)
  end
end

-- Keeps a replica from setting the console's cookie. filters.py puts COOKIE in front of this.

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

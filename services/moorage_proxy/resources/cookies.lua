-- Removes the console's cookie, and keeps the application's own.
function envoy_on_request(handle)
  local kept = {}
  for pair in (handle:headers():get("cookie") or ""):gmatch("[^;]+") do
    if pair:match("^%s*([^=]-)%s*=") ~= "moorage_session" then
      kept[#kept + 1] = pair:match("^%s*(.*)")
    end
  end
  handle:headers():remove("cookie")
  if #kept > 0 then
    handle:headers():add("cookie", table.concat(kept, "; "))
  end
end

function envoy_on_response() end

"""The Lua actions by which HAProxy finds the model that a request names, and the conversation that it continues.

HAProxy's own json_query gives up on most escapes and on deep nesting, and cannot read a form.
"""

TEXT = r"""-- Written by gpubox. It sets txn.model to the request's model, in hex, and txn.opening.
local LONGEST_NAME = 1024
local LONGEST_OPENING = 4096
local ESCAPES = {b = "\b", f = "\f", n = "\n", r = "\r", t = "\t"}

-- The place of the quote that ends the JSON string which opens at this place.
local function closing_quote(body, opening)
    local at = body:find('"', opening + 1, true)
    while at do
        local before = at - 1
        while body:byte(before) == 92 do before = before - 1 end
        if (at - before) % 2 == 1 then return at end  -- an even number of backslashes
        at = body:find('"', at + 1, true)
    end
end

local function unescaped(text)
    local parts, at = {}, 1
    while at <= #text do
        local high, low = text:match("^\\u([Dd][89ABab]%x%x)\\u([Dd][C-Fc-f]%x%x)", at)
        local code = text:match("^\\u(%x%x%x%x)", at)
        local letter = text:match("^\\(.)", at)
        local part, length = text:sub(at, at), 1
        if high then
            part, length = utf8.char(0x10000 + (tonumber(high, 16) - 0xD800) * 0x400 + tonumber(low, 16) - 0xDC00), 12
        elseif code then
            part, length = utf8.char(tonumber(code, 16)), 6
        elseif letter then
            part, length = ESCAPES[letter] or letter, 2
        end
        parts[#parts + 1] = part
        at = at + length
    end
    return table.concat(parts)
end

-- The text of the JSON string between these quotes, unless it is too long to be a name.
local function name_at(body, opening, closing)
    if closing and closing - opening < 6 * LONGEST_NAME then return unescaped(body:sub(opening + 1, closing - 1)) end
end

local function in_json(body)
    local depth, at = 0, body:find("[^%s]")
    while at do
        local char = body:sub(at, at)
        if char == '"' then
            local closing = closing_quote(body, at)
            if not closing then return end
            local value = depth == 1 and body:match('^%s*:%s*()"', closing + 1)
            if value and name_at(body, at, closing) == "model" then
                return name_at(body, value, closing_quote(body, value))
            end
            at = closing
        elseif char == "{" or char == "[" then
            depth = depth + 1
        else
            depth = depth - 1
        end
        at = body:find('["{}%[%]]', at + 1)
    end
end

local function in_form(body, boundary)
    local delimiter = "\r\n--" .. boundary
    local at = body:find("--" .. boundary, 1, true)
    while at do
        local blank = body:find("\r\n\r\n", at, true)
        local ending = blank and body:find(delimiter, blank + 2, true)
        if not ending then return end
        local headers = body:sub(at, blank + 1):lower()
        if headers:find(';%s*name="?model"?[;\r]') then return body:sub(blank + 4, ending - 1) end
        at = ending + 2
    end
end

local function unquoted(text)
    return (text:gsub("%%(%x%x)", function(code) return string.char(tonumber(code, 16)) end))
end

local function model_of(txn)
    local in_path = (txn.f:path() or ""):match("^/v1/models/(.+)")
    if in_path then return unquoted(in_path) end
    local body = txn.f:req_body() or ""
    if body == "" then return unquoted(((txn.f:url_param("model") or ""):gsub("+", " "))) end
    local boundary = (txn.f:req_fhdr("content-type") or ""):match('[Bb]oundary="?([^";]+)')
    if boundary then return in_form(body, boundary) end
    return in_json(body)
end

core.register_action("find_model", {"http-req"}, function(txn)
    local model = model_of(txn)
    if model and #model <= LONGEST_NAME then
        txn:set_var("txn.model", (model:gsub(".", function(char) return ("%02X"):format(char:byte()) end)))
    end
end)

-- The text up to the end of the user's first message, which each later turn of a conversation repeats.
local function opening_of(body)
    local _, start = body:find('"messages"%s*:')
    local _, at = body:find('"role"%s*:%s*"user"', start or #body)
    while start and at do
        at = body:find('["}]', at + 1)
        if at and body:sub(at, at) == "}" then return body:sub(math.max(start, at - LONGEST_OPENING), at) end
        at = at and closing_quote(body, at)
    end
end

core.register_action("find_conversation", {"http-req"}, function(txn)
    local opening = opening_of(txn.f:req_body() or "")
    if opening then txn:set_var("txn.opening", txn:get_var("txn.person") .. opening) end
end)
"""

"""The Lua filter that reads the token counts in an answer as it passes. HAProxy has such filters from 2.5 on."""

TEXT = """-- Written by gpubox. It sets txn.prompt_tokens and txn.answer_tokens, and keeps nothing else of the answer.
local OVERLAP = 48  -- bytes, since a count may be split between two parts
local Counter = {id = "tokens", flags = filter.FLT_CFG_FL_HTX}
Counter.__index = Counter

function Counter:new()
    return setmetatable({tail = "", counts = {}}, Counter)
end

function Counter:http_headers(txn, message)
    if message:is_resp() and txn:get_var("txn.takes_slot") then filter.register_data_filter(self, message.channel) end
end

local function with_cached(fresh, cached)
    return fresh and fresh + (cached or 0)
end

function Counter:http_payload(txn, message)
    local text = self.tail .. (message:body() or "")
    self.tail = text:sub(-OVERLAP)
    if not (text:find('_tokens":', 1, true) or text:find('_n":', 1, true)) then return end

    local counts = self.counts
    for name, digits in text:gmatch('"([%l_]+)": ?(%d+)%D') do counts[name] = math.tointeger(tonumber(digits)) end
    -- OpenAI's names, Anthropic's, and those of llama.cpp's timings.
    local prompt = counts.prompt_tokens
        or with_cached(counts.input_tokens, counts.cache_read_input_tokens)
        or with_cached(counts.prompt_n, counts.cache_n)
    if prompt then
        txn:set_var("txn.prompt_tokens", prompt)
        txn:set_var("txn.answer_tokens", counts.completion_tokens or counts.output_tokens or counts.predicted_n or 0)
    end
end

core.register_filter("tokens", Counter, function(counter) return counter end)
"""

"""The Lua actions for gateway.limits."""

TEXT = """-- Written by gpubox.
local admissions = {}  -- by person: when each of their requests of the last minute was let in, as a queue

-- Count the request, or else set txn.retry_after to the seconds until there is room for it.
core.register_action("count_per_minute", {"http-req"}, function(txn)
    local person, limit = txn:get_var("txn.person"), tonumber(txn:get_var("txn.per_minute"))
    local clock = core.now()
    local now = clock.sec + clock.usec / 1e6
    admissions[person] = admissions[person] or {first = 1, last = 0}
    local times = admissions[person]
    while times[times.first] and math.abs(now - times[times.first]) >= 60 do  -- the clock may have been put back
        times[times.first] = nil
        times.first = times.first + 1
    end
    if times.last - times.first + 1 < limit then
        times.last = times.last + 1
        times[times.last] = now
    else
        txn:set_var("txn.retry_after", math.ceil(times[times.last - limit + 1] + 60 - now))
    end
end)

-- A client may send its next request a moment before the gateway has seen the end of its last.
core.register_action("pause", {"http-req"}, function() core.msleep(200) end)
"""

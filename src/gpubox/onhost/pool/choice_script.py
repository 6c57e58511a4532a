"""The Lua actions by which the balancer chooses a request's box."""

TEXT = """-- Written by gpubox. It sets txn.box. With none, the request waits in the queue for the first free slot.
local MOST_REMEMBERED = 50000
local MOST_HELD = 100000
local recent, older, remembered = {}, {}, 0  -- the box of each conversation, in two generations
local turn, last_turn = 0, {}  -- when each copy of a model was last chosen

local function copies_of(model)
    local copies = {}
    for box, server in pairs(core.backends[model].servers) do
        local stats = server:get_stats()
        local from_others = tonumber(stats.last_chk or "") or 0  -- as the box told its last health check
        local load = (stats.scur + stats.qcur + from_others) / stats.slim
        copies[#copies + 1] = {box = box, status = stats.status, load = load, turn = last_turn[model .. box] or 0}
    end
    table.sort(copies, function(a, b) return a.load < b.load or (a.load == b.load and a.turn < b.turn) end)
    return copies
end

local function choose(copies, last_box)
    local free, changing, is_any_up
    for _, copy in ipairs(copies) do
        if copy.status == "UP" and copy.load < 1 then
            if copy.box == last_box then return last_box end
            free = free or copy.box
        end
        is_any_up = is_any_up or copy.status:find("^UP")
        changing = changing or (copy.status:find("^NOLB") and copy.box)
    end
    if is_any_up then return free end
    return changing  -- which holds the request until its change is over
end

core.register_action("choose_box", {"http-req"}, function(txn)
    local model, conversation = txn:get_var("txn.instance"), txn:get_var("txn.conversation")
    local box = choose(copies_of(model), recent[conversation] or older[conversation])
    if box then
        turn = turn + 1
        last_turn[model .. box] = turn
        txn:set_var("txn.box", box)
    end
end)

core.register_action("remember_box", {"http-res"}, function(txn)
    local conversation = txn:get_var("txn.conversation")
    if not conversation then return end
    remembered = remembered + 1
    if remembered > MOST_REMEMBERED then recent, older, remembered = {}, recent, 0 end
    recent[conversation] = txn.f:srv_name()
end)

-- A backup server takes from the queue only when its limit is set. This goes on in a worker that has been replaced.
core.register_task(function()
    while true do
        core.msleep(500)
        for _, backend in pairs(core.backends) do
            local again = backend.servers.again
            if again then again:set_maxconn(tostring(MOST_HELD)) end
        end
    end
end)
"""

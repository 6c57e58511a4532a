"""The Lua actions that make a backend's queue fair, by serving people in rounds."""

TEXT = """-- Written by gpubox. Each of a person's requests goes into a later round than their last.
local LOWEST_CLASS, HIGHEST_CLASS = -2047, 2047  -- HAProxy serves the lowest first
local queues = {}  -- by backend

core.register_action("join_round", {"http-req"}, function(txn)
    local backend, person = txn.f:be_name(), txn:get_var("txn.person") or ""
    queues[backend] = queues[backend] or {present = 0, first = 0, last_of = {}}
    local queue = queues[backend]
    if txn.f:queue(backend) == 0 then queue.first = queue.present end

    local round = math.max(queue.present, (queue.last_of[person] or -1) + 1)
    round = math.min(round, queue.present + txn.f:be_conn(backend))  -- requests that were given up cost no turn
    queue.last_of[person] = round
    txn:set_var("txn.round", round)

    -- If the queue is never empty, the classes run out. Then whoever has had no turn lately still goes first.
    local highest = round == queue.present and HIGHEST_CLASS - 1 or HIGHEST_CLASS
    txn:set_priority_class(math.min(LOWEST_CLASS + round - queue.first, highest))
end)

core.register_action("advance_round", {"http-res"}, function(txn)
    local queue = queues[txn.f:be_name()]
    queue.present = math.max(queue.present, txn:get_var("txn.round"))
end)
"""

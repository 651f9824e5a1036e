
-- The arguments are described in protocol.go.

local EPOCH_KEY, CALLER_KEY, OWNER_KEY, PRESENTED_KEY, ISSUED_KEY = KEYS[1], KEYS[2], KEYS[3], KEYS[4], KEYS[5]
local DECIDE, SETTLE, CANCEL, RENEW, SURVEY, USAGE, RESET = 1, 2, 3, 4, 5, 6, 7
local ADMITTED, REFUSED, EARLY, EXPIRED, SPENT, IMPOSSIBLE, SOLD_OUT, REPLAYED = 1, 2, 3, 4, 5, 6, 7, 8
local DONE, TOO_LATE, NEED_OWNER = 0, -1, -2
local KEYED, TICKETLESS, PEEK, PRESENTS, PAYS = 0, 1, 2, 3, 4

local MILLISECOND, LEASE = 1000, 15e6
local MAX_PLACES, STOCK_WAIT, SHARED_HORIZON, SHARED_MIN_WAIT, SLOT_WAIT, LAPSE_MEMORY = 1024, 60e6, 10e6, 1e6, 1e6, 600e6

local function has(set, i) return floor(set / 2 ^ i) % 2 == 1 end

local op, clock, deadline, flags, asker, serial, patience, enforced, listed, paid_for = unpack_from('dddddddddd', ARGV[1])

if clock > 0 then
	now, grace = clock, DAY -- a made-up clock says nothing of when keys should expire
else
	local time = call('TIME')
	now, grace = time[1] * SECOND + time[2], SECOND
end
local server_time = now

-- buckets[i] is the i'th charge with its bucket. The first of them are enforced;
-- then come dry runs up to listed, a payment's up to paid_for, and the capacity
-- of each upgrade on sale.
local buckets = {}
for i = 1, (#KEYS - 5) / 3 do
	local count, window, cost, ttl, max_wait, change, skips, wait = unpack_from('dddddddd', ARGV[1], 81 + (i - 1) * 64)
	buckets[i] = {
		key = KEYS[3 * i + 3], tally = KEYS[3 * i + 4], waiting = KEYS[3 * i + 5],
		count = count, window = window, cost = cost, ttl = ttl, max_wait = max_wait, change = change,
		skips = skips, wait = wait, -- of an upgrade, in the charge for its capacity
		bit = 2 ^ (i - 1),
	}
end

-- A ticket is {serial, epoch, due, issued, ttl, reserved}.
local function read_ticket(text)
	local t, reserved = {}, nil
	t.serial, t.epoch, t.due, t.issued, t.ttl, reserved, t.not_before = unpack_from('ddddddd', text)
	t.reserved, t.expires = reserved == 1, t.due + t.ttl
	return t
end

local presented = has(flags, PRESENTS) and read_ticket(ARGV[2])

-- The epoch changes with the server's run, too. After a restart from disk or a
-- failover the data may be stale, and a ticket that was used may look unused.
local epoch
local function current_epoch()
	if not epoch then
		local run = call('INFO', 'server'):match('run_id:(%x+)')
		local stored_run, stored = (call('GET', EPOCH_KEY) or ''):match('(%w+) (%d+)')
		epoch = stored_run == run and tonumber(stored) or serial
		if stored_run ~= run then call('SET', EPOCH_KEY, run .. ' ' .. whole(epoch), 'PX', lifetime(now + DAY)) end
	end
	return epoch
end

-- A caller is a hash: its header in 'h', and the pages of its places. A place
-- there has its expiry for a time and its serial for an extra. It costs 1, or 2
-- while a payment for it settles.
local callers = {}
local function caller_at(key)
	if callers[key] then return callers[key] end
	local stored = call('HGET', key, 'h')
	local c = stored and cmsgpack.unpack(stored) or { ends = 0 }
	c.key, c.places, c.known = key, calendar(key, 'p', c.head, c.tail, c.gone, c.total), stored and true
	for i = c.places.head, after(c.places, now - 1) - 1 do
		c.lapsed = c.lapsed or cost_of(c.places, i) == 1
	end
	prune(c.places, now - 1)
	if c.standing and (c.standing.expires < now or c.standing.epoch ~= current_epoch()) then c.standing = nil end
	if now > c.ends + LAPSE_MEMORY then c.lapsed = false end
	callers[key] = c
	return c
end

local function save_caller(c)
	if not c.known then return end
	local p = c.places
	local fields = { 'h', cmsgpack.pack({
		ends = c.ends, lapsed = c.lapsed, standing = c.standing, head = p.head, tail = p.tail, gone = p.gone, total = p.total,
	}) }
	save_calendar(p, fields)
	call('HSET', c.key, unpack(fields))
	call('PEXPIRE', c.key, lifetime(c.ends + ((c.lapsed or p.head < p.tail) and LAPSE_MEMORY or 0)))
end

-- A booking is a ticket with {owner, costs by bucket, buckets, keyless, longest,
-- violated}. It never changes: whether it is still good is up to its owner.
local function read_booking(key, t)
	local stored = t and call('GET', key)
	local b = stored and cmsgpack.unpack(stored)
	return b and b.epoch == t.epoch and b.due == t.due and b or nil
end

-- Returns whether the booking has its place, and whether it has been used.
local function state_of(booking)
	if not booking.reserved then return false, booking.used end
	local places = caller_at(booking.owner).places
	local i = find(places, booking.expires, booking.serial)
	return i ~= nil, not i or cost_of(places, i) == 2
end

local function claimable(booking)
	local placed, used = state_of(booking)
	return placed and not used
end

local function take(booking)
	local c = caller_at(booking.owner)
	c.known, c.ends = true, max(c.ends, booking.expires)
	if booking.keyless and not (c.standing and claimable(c.standing)) then c.standing = booking end
	if booking.reserved then insert(c.places, booking.expires, 1, booking.serial) end
end

local function mark_paying(booking, by)
	local places = caller_at(booking.owner).places
	raise(places, find(places, booking.expires, booking.serial), by)
end

local function waiting_name(booking) return whole(booking.serial) .. ' ' .. whole(booking.due) end

local function reserve(booking)
	take(booking)
	for i = 1, enforced do
		local b = buckets[i]
		if booking.costs[b.key] then
			if b.window > 0 then
				book_in(b, booking.due, booking.expires, booking.costs[b.key])
				count_expired(b)
			end
			call('ZADD', b.waiting, booking.expires, waiting_name(booking))
			keep_until(b.waiting, booking.expires + LAPSE_MEMORY)
		end
	end
end

-- Returns the index of the booking's place in the bucket's line, if it has one.
local function place_in(b, booking)
	local cost = booking and booking.reserved and b.line and booking.costs[b.key]
	return cost and find(b.line.places, booking.due, booking.expires, cost)
end

local function release(booking)
	local c = caller_at(booking.owner)
	delete(c.places, find(c.places, booking.expires, booking.serial))
	if c.standing and c.standing.serial == booking.serial then c.standing = nil end
	for i = 1, enforced do
		local b = buckets[i]
		local place = place_in(b, booking)
		if place then
			delete(b.line.places, place)
			unplanned(b, booking.due)
		end
		call('ZREM', b.waiting, waiting_name(booking))
	end
end

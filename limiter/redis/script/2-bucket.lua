
-- A bucket is a hash: its header in 'h', its line's in 'l', and the pages of its
-- calendars. Where package limiter copies admissions into a plan, the plan here
-- is the admissions, the places and the debts taken together.
--
-- A bucket that counts slots is a sorted set of leases by expiry instead.

local now, grace -- set for each call

local MERGE_SLICES, MERGE_SHARE = 128, 64
local SECOND, DAY = 1e6, 86400e6
local BUCKET, LINE = 'dddddddddd', 'dddddddddddddddddddddddd'

local function whole(n) return string.format('%.0f', n) end

local function lifetime(ends) return max(ceil((ends - now + grace) / 1000), 1) end

local function keep_until(key, ends)
	if call('PTTL', key) < lifetime(ends) then call('PEXPIRE', key, lifetime(ends)) end
end

local function new_line(key, ...)
	local v = { ... }
	return {
		places = calendar(key, 'p', v[1], v[2], v[3], v[4]), -- the extra is the expiry
		debts = calendar(key, 'd', v[5], v[6], v[7], v[8]),
		vacancies = calendar(key, 'v', v[9], v[10], v[11], v[12]), -- by expiry; the extra is the place's time
		missed = calendar(key, 'm', v[13], v[14], v[15], v[16]),
		longest_ttl = v[17] or 0, shortest_ttl = v[18] or math.huge, debt_until = v[19] or 0, ends = v[20] or 0,
		full_from = v[21] or 0, full_until = v[22] or 0, full_window = v[23] or 0, full_room = v[24] or 0,
	}
end

local function pack_line(l)
	local p, d, v, m = l.places, l.debts, l.vacancies, l.missed
	return pack(LINE, p.head, p.tail, p.gone, p.total, d.head, d.tail, d.gone, d.total,
		v.head, v.tail, v.gone, v.total, m.head, m.tail, m.gone, m.total,
		l.longest_ttl, l.shortest_ttl, l.debt_until, l.ends, l.full_from, l.full_until, l.full_window, l.full_room)
end

local function read_bucket(b)
	if b.window == 0 then return end
	local stored = call('HMGET', b.key, 'h', 'l')
	local head, tail, gone, total, _
	if stored[1] then
		head, tail, gone, total, b.stored_count, _, b.asker, b.asked_at, b.other_at, b.slot = unpack_from(BUCKET, stored[1])
		now = max(now, b.asked_at) -- a calendar must never see time go back
	else
		b.asker, b.asked_at, b.other_at = 0, 0, 0
	end
	b.admitted = calendar(b.key, 'a', head, tail, gone, total)
	b.alone = { b.admitted }
	if stored[2] then b.line = new_line(b.key, unpack_from(LINE, stored[2])) end
end

local function unplanned(b, at)
	b.line.full_from = max(b.line.full_from, at + max(b.window, b.line.full_window))
end

local function advance_line(b)
	local l = b.line
	local places = l.places
	local i = places.head
	while i < places.tail do
		local at, _, expires = get(places, i)
		if at + l.shortest_ttl >= now then break end
		if expires < now then
			local cost, ttl = cost_of(places, i), expires - at
			i = delete(places, i)
			unplanned(b, at)
			if b.window <= 2 * ttl then
				local forgotten = expires + 2 * max(b.window, ttl)
				insert(l.missed, forgotten, cost, 0)
				l.ends = max(l.ends, forgotten)
			end
			insert(l.vacancies, expires + ttl, cost, at)
		else
			i = i + 1
		end
	end
	prune(l.vacancies, now - 1)
	prune(l.missed, now)
	prune(l.debts, now - b.window)
	l.full_from = max(l.full_from, now)
	if now > l.ends then
		prune(l.debts, math.huge)
		b.line, b.old_line = nil, l
	end
end

local function advance(b)
	if b.window == 0 then
		b.running = call('ZCOUNT', b.key, now, '+inf')
		return
	end
	prune(b.admitted, now - b.window)
	if b.line then advance_line(b) end
end

local function idle(b) return not b.line and b.admitted.head == b.admitted.tail end

local function busy(b) return b.window == 0 and b.running >= b.count end

local function asked_by(b, asker)
	if b.window == 0 then return end
	if idle(b) then
		b.other_at = 0
	elseif asker ~= b.asker then
		b.other_at = b.asked_at
	end
	b.asker, b.asked_at = asker, now
end

local function plan(b)
	local l = b.line
	if not l then return b.alone end
	if l.debts.head < l.debts.tail then return { l.debts, b.admitted, l.places } end
	return { b.admitted, l.places }
end

local function fits(b, t, cost)
	return b.window == 0 or blocked_until(plan(b), t, b.window, b.count - cost) == t
end

-- Returns the first time from start on at which cost fits. If legal is set,
-- booked places do not count.
local function earliest_in(b, start, cost, legal)
	if b.window == 0 then return start end
	local l, room, t = not legal and b.line, b.count - cost, start
	local calendars = l and plan(b) or b.alone
	local known = l and l.full_window == b.window and room <= l.full_room and l.full_from < l.full_until
	while true do
		if known and l.full_from <= t and t < l.full_until then t = l.full_until end
		local later = blocked_until(calendars, t, b.window, room)
		if later == t then break end
		t = later
	end
	if l and t > start and (not known or room == l.full_room and t - start >= l.full_until - l.full_from) then
		l.full_from, l.full_until, l.full_window, l.full_room = start, t, b.window, room
	end
	return t
end

local function can_inherit(b, cost)
	local l, room = b.line, b.count - cost
	if not l or l.debt_until > now or blocked_until(b.alone, now, b.window, room) ~= now then return false end
	if l.vacancies.total - l.vacancies.gone >= cost then return true end

	local missed = l.missed.total - l.missed.gone
	if missed == 0 or b.window > 2 * l.longest_ttl then return false end
	if b.window > l.longest_ttl and load(plan(b), now - l.longest_ttl - 1, now) > room then return false end
	return blocked_until(plan(b), now, b.window, room + missed) == now
end

-- Uses up vacancies worth cost, from the first whose place was later than since.
local function fill(b, since, cost)
	local v = b.line.vacancies
	local i = v.head
	while i < v.tail and select(3, get(v, i)) <= since do i = i + 1 end
	while cost > 0 and i < v.tail do
		local vacant = cost_of(v, i)
		if vacant > cost then return raise(v, i, -cost) end
		cost, i = cost - vacant, delete(v, i)
	end
end

-- Gives the request's lease a slot, or more time in the one it has.
local function lease(b, id, expires)
	call('ZADD', b.key, expires, whole(id))
	call('ZADD', b.tally, expires, b.key)
	call('ZREMRANGEBYSCORE', b.key, '-inf', now - 1)
	call('ZREMRANGEBYSCORE', b.tally, '-inf', now - 1)
	keep_until(b.key, expires)
	keep_until(b.tally, expires)
end

local function admit_to(b, at, cost)
	local c = b.admitted
	local i = after(c, at) - 1
	if i >= c.head then
		local last, total = get(c, i)
		local slice = max(floor(b.window / MERGE_SLICES), 1)
		if last == at then return raise(c, i, cost) end
		if at == now and i == c.tail - 1 and not b.line and b.count >= 2 * MERGE_SHARE
			and last >= now - now % slice and cost_of(c, i) + cost <= floor(b.count / MERGE_SHARE) then
			c.total = total + cost
			return set(c, i, now, c.total, 0)
		end
	end
	insert(c, at, cost, 0)
end

local function settle_in(b, at, change, id)
	local l = b.line
	if b.window == 0 then
		if call('ZREM', b.key, whole(id)) == 1 and b.running > 0 then b.running = b.running - 1 end
		if b.running == 0 then call('ZREM', b.tally, b.key) end
	elseif change < 0 then
		local c = b.admitted
		local i = after(c, at - 1)
		if at <= now - b.window or i == c.tail then return end
		if cost_of(c, i) > -change then raise(c, i, change) else delete(c, i) end
		if l then unplanned(b, at) end
	elseif l and l.places.head < l.places.tail then
		insert(l.debts, now, change, 0)
		l.debt_until = now + b.window
		l.ends = max(l.ends, l.debt_until)
	else
		admit_to(b, now, change)
	end
end

local function book_in(b, at, expires, cost)
	if not b.line then
		b.line, b.old_line = b.old_line or new_line(b.key), nil
		b.line.longest_ttl, b.line.shortest_ttl, b.line.full_until = 0, math.huge, 0
	end
	local l, ttl = b.line, expires - at
	insert(l.places, at, cost, expires)
	l.longest_ttl, l.shortest_ttl, l.ends = max(l.longest_ttl, ttl), min(l.shortest_ttl, ttl), max(l.ends, expires + ttl)
end

-- Returns what is left in the bucket, and the time until that rises.
local function budget_of(b)
	if b.window == 0 then return max(b.count - b.running, 0), 0 end
	local c = b.admitted
	if not b.line and c.head < c.tail and get(c, c.tail - 1) <= now and c.total - c.gone <= b.count then
		return b.count - (c.total - c.gone), get(c, c.head) + b.window - now
	end
	local remaining = b.count > 0 and fits(b, now, 1) and b.count - peak(plan(b), now, b.window) or 0
	return remaining, remaining == b.count and 0 or earliest_in(b, now, remaining + 1) - now
end

-- A limit's tally counts its buckets by the slot of time in which they expire,
-- so that few writes keep it and none has to notice an expiry.
local function tally(b, slot)
	if b.slot and b.slot > now then call('HINCRBY', b.tally, whole(b.slot), -1) end
	if not slot or call('HINCRBY', b.tally, whole(slot), 1) > 1 then return end
	keep_until(b.tally, slot + DAY)
	if slot > now + 2 * max(b.window, SECOND) then return end
	for _, field in ipairs(call('HKEYS', b.tally)) do
		if (tonumber(field) or now) < now then call('HDEL', b.tally, field) end
	end
end

local function count_expired(b)
	local expired = call('ZREMRANGEBYSCORE', b.waiting, '-inf', now - 1)
	if expired > 0 then
		call('HINCRBY', b.tally, 'expired', expired)
		keep_until(b.tally, now + DAY)
	end
end

local function save_bucket(b)
	if b.window == 0 or not b.slot and idle(b) then return end
	local c, l = b.admitted, b.line
	local ends = max(c.head < c.tail and get(c, c.tail - 1) + b.window or now, l and l.ends or now)
	local step = max(floor(b.window / 16), SECOND)
	local slot = ends - ends % step + step

	local fields = { 'h', pack(BUCKET, c.head, c.tail, c.gone, c.total, b.count, b.window, b.asker, b.asked_at, b.other_at, slot) }
	save_calendar(c, fields)
	l = l or b.old_line
	if l then
		for _, other in ipairs({ l.places, l.debts, l.vacancies, l.missed }) do save_calendar(other, fields) end
		if b.line then
			fields[#fields + 1], fields[#fields + 2] = 'l', pack_line(l)
		else
			call('HDEL', b.key, 'l')
		end
	end
	call('HSET', b.key, unpack(fields))
	if slot ~= b.slot then
		call('PEXPIRE', b.key, lifetime(slot))
		tally(b, slot)
	end
end

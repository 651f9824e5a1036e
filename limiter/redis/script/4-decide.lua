
-- A decision is {outcome, wait, ticket, reserved, fresh, upgrades, paid, charge,
-- remaining, reset, violated, at, uncharged}, with what is zero left out.

local function with_budget(d, i)
	d.charge = i
	d.remaining, d.reset = budget_of(buckets[i])
	return d
end

local function with_tightest(d)
	for i = 1, enforced do
		local b, best = buckets[i], buckets[d.charge]
		local remaining, reset = budget_of(b)
		local tighter = not best
		if best and (b.window == 0) ~= (best.window == 0) then
			tighter = best.window == 0
		elseif best then
			local room, best_room = floor(remaining / b.cost), floor(d.remaining / best.cost)
			tighter = room < best_room or room == best_room and reset > d.reset
		end
		if tighter then d.charge, d.remaining, d.reset = i, remaining, reset end
	end
	return d
end

-- Returns the set of the enforced charges that pass the test, and the first.
local function those(test)
	local set, first = 0, nil
	for i = 1, enforced do
		if test(buckets[i]) then set, first = set + buckets[i].bit, first or i end
	end
	return set, first
end

local function covered_by(booking)
	return (those(function(b) return (booking.costs[b.key] or 0) >= b.cost end))
end

local function earliest(t, covered)
	local i, agreed = 1, 0
	while agreed < enforced do
		local later = earliest_in(buckets[i], t, buckets[i].cost, has(covered, i - 1))
		if later > t then t, agreed = later, 0 end
		i, agreed = i % enforced + 1, agreed + 1
	end
	return t
end

local function is_due(ticket) return now > ticket.due - MILLISECOND end

local function is_keyed() return has(flags, KEYED) and not caller_at(CALLER_KEY).lapsed end

local function bucket_names()
	local names = ''
	for i = 1, enforced do names = names .. buckets[i].key end
	return names
end

local function offer(booking, fresh)
	local d = with_budget({
		outcome = REFUSED, wait = max(booking.due - now, 0), ticket = booking, reserved = booking.reserved,
		fresh = fresh, violated = booking.violated,
	}, booking.longest)
	d.reset = min(d.reset, d.wait)
	return d
end

local function offer_again(outcome, booking)
	local wait = presented.not_before - now
	if presented.epoch == current_epoch() then wait = max(wait, presented.due - now) end
	local d = { outcome = outcome, wait = wait, ticket = presented, reserved = booking and claimable(booking) }
	if booking and booking.buckets == bucket_names() then
		with_budget(d, booking.longest).violated = booking.violated
	else
		d.violated = buckets[with_tightest(d).charge].bit
	end
	d.reset = min(d.reset, wait)
	return d
end

local function issue(at, reserved, longest, violated)
	local ttl = buckets[longest].ttl
	local booking = {
		serial = serial, epoch = current_epoch(), due = at, issued = now, ttl = ttl, expires = at + ttl, reserved = reserved,
		owner = CALLER_KEY, keyless = not is_keyed(), longest = longest, violated = violated,
	}
	keep_until(EPOCH_KEY, booking.expires)
	if reserved then
		booking.costs, booking.buckets = {}, bucket_names()
		for i = 1, enforced do
			local b = buckets[i]
			booking.costs[b.key] = b.cost
			if b.line then fill(b, at - b.window, b.cost) end
		end
		call('SET', ISSUED_KEY, cmsgpack.pack(booking), 'PX', lifetime(booking.expires))
		reserve(booking)
	elseif booking.keyless then
		take(booking)
	end
	return booking
end

local function refuse(at, longest, violated)
	if has(flags, TICKETLESS) then return offer({ due = at, longest = longest, violated = violated }) end
	local c, keyed = caller_at(CALLER_KEY), is_keyed()
	local shared = those(function(b) return b.window > 0 and b.other_at > now - b.window end) > 0
	local standing = not keyed and c.standing
	local waiting = standing and claimable(standing)
	if waiting and covered_by(standing) == 2 ^ enforced - 1 then return offer(standing) end

	local horizon, places = STOCK_WAIT, c.places.tail - c.places.head
	if keyed then
		horizon = buckets[longest].max_wait
		if shared and places > 0 then horizon = min(horizon, SHARED_HORIZON) end
	elseif shared then
		at = earliest(max(at, now + SHARED_MIN_WAIT), 0)
	end
	local reserved = at - now <= horizon and not waiting and (not keyed or places < MAX_PLACES)
	if not reserved and standing and not standing.reserved and standing.due == at then return offer(standing) end
	return offer(issue(at, reserved, longest, violated), true)
end

local function postpone(lacking, first, held)
	local standing = not held and not is_keyed() and caller_at(CALLER_KEY).standing
	local ticket = held or standing and not standing.reserved and standing.due > now and standing.due <= now + SLOT_WAIT and standing
	return {
		outcome = REFUSED, wait = SLOT_WAIT, fresh = not ticket, reserved = held and true,
		ticket = ticket or issue(now + SLOT_WAIT, false, first, lacking),
		charge = first, reset = SLOT_WAIT, violated = lacking,
	}
end

local function charge(b, at)
	if b.window == 0 then
		lease(b, serial, now + LEASE)
		b.running = b.running + 1
	else
		admit_to(b, at, b.cost)
	end
end

-- Uses up an unreserved ticket, charges the dry runs, and completes d.
local function finish(d)
	if presented and not presented.reserved then
		presented.used = true
		call('SET', PRESENTED_KEY, cmsgpack.pack(presented), 'PX', lifetime(presented.expires))
		local c = caller_at(CALLER_KEY)
		if c.standing and c.standing.serial == presented.serial then c.standing = nil end
	end
	d.violated = 0
	for i = enforced + 1, listed do
		local b = buckets[i]
		if b.cost > b.count or busy(b) or not fits(b, d.at, b.cost) then
			d.violated = d.violated + b.bit
		else
			charge(b, d.at)
		end
	end
	d.uncharged = d.uncharged + d.violated
	d.reset = max((with_tightest(d).reset or 0) - (d.at - now), 0)
	return d
end

local function admit(at, held, covered)
	local lacking, first = those(busy)
	if first then return postpone(lacking, first, held) end
	if has(flags, PEEK) then return { outcome = ADMITTED } end

	if held then release(held) end
	for i = 1, enforced do
		local b = buckets[i]
		if b.line and not has(covered, i - 1) then
			fill(b, at - b.window, b.cost)
		elseif b.line and not held then
			fill(b, 0, b.cost)
		end
		charge(b, at)
	end
	return finish({ outcome = ADMITTED, wait = at - now, at = at, ticket = held, uncharged = 2 ^ paid_for - 2 ^ listed })
end

local function fits_instead_of(held, b)
	if b.cost > b.count or busy(b) then return false end
	local place = place_in(b, held)
	if not place then return fits(b, now, b.cost) end
	raise(b.line.places, place, -held.costs[b.key])
	local ok = fits(b, now, b.cost)
	raise(b.line.places, place, held.costs[b.key])
	return ok
end

-- Reports whether the limits that an upgrade does not skip have room.
local function rest_fits(held, skips)
	for i = 1, enforced do
		if not has(skips, i - 1) and not fits_instead_of(held, buckets[i]) then return false end
	end
	return true
end

local function pay(held)
	local capacity = buckets[listed + 1]
	if paid_for > listed + 1 and not fits_instead_of(nil, buckets[paid_for]) then return with_tightest({ outcome = REPLAYED }) end
	if not fits_instead_of(nil, capacity) then return offer_again(SOLD_OUT, held) end
	if not rest_fits(held, capacity.skips) then return offer_again(REFUSED, held) end
	if has(flags, PEEK) then return { outcome = ADMITTED, paid = true } end

	if held then mark_paying(held, 1) end
	for i = 1, paid_for do
		if i > listed or i <= enforced and not has(capacity.skips, i - 1) then charge(buckets[i], now) end
	end
	return finish({ outcome = ADMITTED, at = now, paid = true, ticket = held, uncharged = capacity.skips })
end

local function offers(d) return d.outcome == REFUSED or d.outcome == EARLY or d.outcome == SOLD_OUT end

local function check_ticket(booking)
	local ours = presented.epoch == current_epoch()
	caller_at(CALLER_KEY).lapsed = false
	local early = now < presented.not_before or ours and not is_due(presented)
	if has(flags, PAYS) and (not ours or now >= presented.issued + buckets[listed + 1].wait) then early = false end

	if now > presented.not_before + presented.ttl or ours and now > presented.expires then
		return with_tightest({ outcome = EXPIRED })
	elseif early then
		return offer_again(EARLY, booking)
	elseif not ours or not booking and presented.reserved or booking and select(2, state_of(booking)) then
		return with_tightest({ outcome = SPENT })
	end
end

local function due_place(booking)
	if booking then return booking end
	if those(function(b) return b.line end) == 0 or is_keyed() then return end
	local standing = caller_at(CALLER_KEY).standing
	return standing and is_due(standing) and claimable(standing) and standing or nil
end

local function decide(booking)
	for i = 1, enforced do asked_by(buckets[i], asker) end
	local rejection = presented and check_ticket(booking)
	if rejection then return rejection end
	local beyond, first = those(function(b) return b.cost > b.count end)
	if first then return with_budget({ outcome = IMPOSSIBLE, violated = beyond }, first) end

	if has(flags, PAYS) and not is_due(presented) then return pay(booking) end
	local held = due_place(booking)
	if held then
		local covered, ttl = covered_by(held), held.ttl
		for i = 1, enforced do ttl = max(ttl, buckets[i].line and buckets[i].line.longest_ttl or 0) end
		local at = earliest(max(now, held.due), covered)
		if at - now <= 2 * ttl then return admit(at, held, covered) end
		release(held)
	end

	local heir, room = 0, true
	for i = 1, enforced do
		local b = buckets[i]
		if not fits(b, now, b.cost) then
			heir, room = heir + b.bit, can_inherit(b, b.cost)
			if not room then break end
		end
	end
	if has(flags, PAYS) and not presented.reserved and (not room or those(busy) > 0) then
		local d = pay(nil)
		if not offers(d) then return d end
	end
	if room then return admit(now, nil, heir) end

	local at, longest, violated = now, 1, 0
	for i = 1, enforced do
		local free = earliest_in(buckets[i], now, buckets[i].cost)
		if free > now then violated = violated + buckets[i].bit end
		if free > at then at, longest = free, i end
	end
	if enforced > 1 then at = earliest(at, 0) end
	if at - now <= patience or presented and at <= presented.due then return admit(at, nil, 0) end
	return refuse(at, longest, violated)
end

-- Returns the set of upgrades that would get the request in before the ticket of d.
local function upgrades(d, booking)
	local ticket, available = d.ticket, 0
	if ticket ~= presented then booking = ticket end
	if booking and select(2, state_of(booking)) then return 0 end
	for i = paid_for + 1, #buckets do
		local capacity = buckets[i]
		if ticket.issued + capacity.wait < ticket.due and rest_fits(booking, capacity.skips) then
			read_bucket(capacity)
			advance(capacity)
			if fits_instead_of(nil, capacity) then available = available + 2 ^ (i - paid_for - 1) end
		end
	end
	return available
end

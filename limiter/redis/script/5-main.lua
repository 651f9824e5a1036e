
local function answer(d, owner)
	local t = d.ticket or {}
	local bits = (t.reserved and 1 or 0) + (d.reserved and 2 or 0) + (d.fresh and 4 or 0) + (d.paid and 8 or 0)
	return pack('dddddddddddddddd', server_time, d.outcome, d.wait or 0, bits,
		t.serial or 0, t.epoch or 0, t.due or 0, t.issued or 0, t.ttl or 0,
		(d.charge or 1) - 1, d.remaining or 0, d.reset or 0,
		d.violated or 0, d.upgrades or 0, d.at or 0, d.uncharged or 0) .. (owner or '')
end

-- Its node has stopped waiting, and has told the client that nothing was spent.
if deadline > 0 and now > deadline then return answer({ outcome = TOO_LATE }) end

if op == RENEW then
	for _, b in ipairs(buckets) do
		if call('ZSCORE', b.key, whole(serial)) then lease(b, serial, now + LEASE) end
	end
	return answer({ outcome = DONE })
end

if op == SURVEY then
	local activities = ''
	for _, b in ipairs(buckets) do
		local keys, expired, longest = 0, 0, 0
		if call('TYPE', b.tally).ok == 'zset' then
			keys = call('ZCOUNT', b.tally, now, '+inf')
		else
			count_expired(b)
			local fields = call('HGETALL', b.tally)
			for i = 1, #fields, 2 do
				if fields[i] == 'expired' then
					expired = tonumber(fields[i + 1])
				elseif tonumber(fields[i]) > now then
					keys = keys + fields[i + 1]
				end
			end
		end
		local last = call('ZRANGE', b.waiting, -1, -1)[1]
		if last then longest = max(last:match(' (%d+)') - now, 0) end
		activities = activities .. pack('dddd', keys, call('ZCOUNT', b.waiting, now, '+inf'), longest, expired)
	end
	return answer({ outcome = DONE }, activities)
end

for i = 1, paid_for do read_bucket(buckets[i]) end
for i = 1, paid_for do advance(buckets[i]) end

if op == USAGE then
	local b = buckets[1]
	if b.stored_count and not idle(b) then b.count = b.stored_count end
	local used = b.running or b.admitted.total - b.admitted.gone
	local waiting = b.line and b.line.places.tail - b.line.places.head or 0
	return answer(with_budget({ outcome = DONE }, 1), pack('ddd', b.count, used, waiting))
end

if op == RESET then
	local b = buckets[1]
	if b.window == 0 then call('ZREM', b.tally, b.key) else tally(b) end
	call('DEL', b.key)
	return answer({ outcome = DONE })
end

-- For SETTLE and CANCEL, the booking is that of the place that was claimed.
local booking
if op == DECIDE then
	booking = read_booking(PRESENTED_KEY, presented)
elseif ARGV[3] ~= '' then
	booking = read_booking(ISSUED_KEY, read_ticket(ARGV[3]))
	if booking and booking.expires < now then booking = nil end
end

-- A holder may have moved to another address. Every key has to be declared, so
-- the node must ask again with that of the caller who booked.
if booking and booking.owner and booking.owner ~= CALLER_KEY and booking.owner ~= OWNER_KEY then
	return answer({ outcome = NEED_OWNER }, booking.owner)
end

local d
if op == DECIDE then
	d = decide(booking)
	if #buckets > paid_for and offers(d) then d.upgrades = upgrades(d, booking) end
else
	local at = patience -- of the admission
	for i = 1, paid_for do
		if buckets[i].change ~= 0 then settle_in(buckets[i], at, buckets[i].change, serial) end
	end
	local placed, used = false, false
	if booking then placed, used = state_of(booking) end
	if op == SETTLE and used and placed then
		release(booking)
	elseif op == CANCEL and used then
		if placed then mark_paying(booking, -1) else reserve(booking) end
	end
	if op == CANCEL and presented and not presented.reserved then call('DEL', PRESENTED_KEY) end
	d = with_tightest({ outcome = DONE })
end

for i = 1, paid_for do save_bucket(buckets[i]) end
for _, c in pairs(callers) do save_caller(c) end
return answer(d)

-- The files in this folder, in order, are one script. It is package limiter over
-- again, function for function, and a differential test holds the two equal.
-- Times are microseconds, which a double holds exactly.
--
-- A calendar is a list of records (time, running total, extra) in order of time.
-- It lives in pages among the fields of a hash, and only the pages touched are
-- read, so its length does not matter. Its records run from head to tail-1.

local call, pack, unpack_from = redis.call, struct.pack, struct.unpack
local floor, ceil, max, min = math.floor, math.ceil, math.max, math.min

local PAGE, RECORD = 32, 24 -- records in a page, bytes in a record

local function calendar(key, name, head, tail, gone, total)
	head, tail = head or 0, tail or 0
	return {
		key = key, name = name, head = head, tail = tail,
		gone = gone or 0, -- the running total of all that was pruned
		total = total or 0,
		pages = {},
		lowest = floor(head / PAGE), highest = head < tail and floor((tail - 1) / PAGE) or -math.huge, -- pages stored
	}
end

local function page(c, p)
	local text = c.pages[p]
	if not text then
		text = p >= c.lowest and p <= c.highest and call('HGET', c.key, c.name .. p) or ''
		c.pages[p] = text
	end
	return text
end

-- Returns time, total and extra, and a fourth value to ignore.
local function get(c, i)
	local slot = i % PAGE
	local p = (i - slot) / PAGE
	return unpack_from('ddd', c.pages[p] or page(c, p), slot * RECORD + 1)
end

local function set(c, i, at, total, extra)
	local p, offset = floor(i / PAGE), i % PAGE * RECORD
	local text, record = page(c, p), pack('ddd', at, total, extra)
	if #text > offset then
		c.pages[p] = text:sub(1, offset) .. record .. text:sub(offset + RECORD + 1)
	else
		c.pages[p] = text .. string.rep('\0', offset - #text) .. record
	end
	c.dirty = c.dirty or {}
	c.dirty[p] = true
end

-- Adds the changed pages to fields, the arguments of an HSET, and deletes those
-- that are no longer in use.
local function save_calendar(c, fields)
	local first, last = floor(c.head / PAGE), c.head < c.tail and floor((c.tail - 1) / PAGE) or -math.huge
	if c.dirty then
		for p in pairs(c.dirty) do
			if p >= first and p <= last then
				fields[#fields + 1], fields[#fields + 2] = c.name .. p, c.pages[p]
			end
		end
	end
	for p = c.lowest, min(first - 1, c.highest) do call('HDEL', c.key, c.name .. p) end
	for p = max(last + 1, first, c.lowest), c.highest do call('HDEL', c.key, c.name .. p) end
end

-- Returns the running total just ahead of record i.
local function before(c, i)
	if i == c.head then return c.gone end
	if i == c.tail then return c.total end
	local _, total = get(c, i - 1)
	return total
end

-- Returns the first record from lo to hi-1 that is later than t, or hi.
local function search(c, t, lo, hi)
	while lo < hi do
		local mid = floor((lo + hi) / 2)
		if get(c, mid) <= t then lo = mid + 1 else hi = mid end
	end
	return lo
end

-- Returns the first record later than t. It gallops from the nearer end, where
-- most answers lie, to read few pages.
local function after(c, t)
	local lo, hi = c.head, c.tail
	if lo == hi then return lo end
	local first = get(c, lo)
	if first > t then return lo end
	local last = get(c, hi - 1)
	if last <= t then return hi end
	local step = 8
	if t - first < last - t then
		while lo + step < hi and get(c, lo + step) <= t do lo, step = lo + step, step * 2 end
		return search(c, t, lo, min(lo + step, hi))
	end
	while hi - step > lo and get(c, hi - step) > t do hi, step = hi - step, step * 2 end
	return search(c, t, max(hi - step, lo), hi)
end

local function prune(c, cutoff)
	local head = after(c, cutoff)
	c.gone, c.head = before(c, head), head
end

-- Moves the records from first to last by one place either way, or not at all,
-- and changes their totals.
local function shift(c, first, last, places, by)
	local from, to, step = first, last, 1
	if places > 0 then from, to, step = last, first, -1 end
	for i = from, to, step do
		local at, total, extra = get(c, i)
		set(c, i + places, at, total + by, extra)
	end
end

-- These three edits touch whichever side of record i is shorter.

local function raise(c, i, by)
	if i - c.head < c.tail - i - 1 then
		shift(c, c.head, i - 1, 0, -by)
		c.gone = c.gone - by
	else
		shift(c, i, c.tail - 1, 0, by)
		c.total = c.total + by
	end
end

local function insert(c, at, cost, extra)
	local i = after(c, at)
	local total = before(c, i)
	if i - c.head < c.tail - i then
		shift(c, c.head, i - 1, -1, -cost)
		c.head, c.gone = c.head - 1, c.gone - cost
		set(c, i - 1, at, total, extra)
	else
		shift(c, i, c.tail - 1, 1, cost)
		c.tail, c.total = c.tail + 1, c.total + cost
		set(c, i, at, total + cost, extra)
	end
end

local function cost_of(c, i) return before(c, i + 1) - before(c, i) end

-- Returns the index of the record that came after i.
local function delete(c, i)
	local cost = cost_of(c, i)
	if i - c.head < c.tail - i then
		shift(c, c.head, i - 1, 1, cost)
		c.head, c.gone = c.head + 1, c.gone + cost
		return i + 1
	end
	shift(c, i + 1, c.tail - 1, -1, -cost)
	c.tail, c.total = c.tail - 1, c.total - cost
	return i
end

-- Returns the record with this time and extra, and this cost if one is given.
local function find(c, at, extra, cost)
	for i = after(c, at - 1), c.tail - 1 do
		local its_at, _, its_extra = get(c, i)
		if its_at ~= at then return end
		if its_extra == extra and (not cost or cost_of(c, i) == cost) then return i end
	end
end

-- The functions below take several calendars as one.

-- Returns the cost after from, up to and including to.
local function load(calendars, from, to)
	local sum = 0
	for _, c in ipairs(calendars) do
		sum = sum + before(c, after(c, to)) - before(c, after(c, from))
	end
	return sum
end

-- Returns t if no window containing t holds more than room, or else a later time
-- before which none is free.
local function blocked_until(calendars, t, window, room)
	local n, bound = #calendars, t + window - 1
	local sum = 0
	for k = 1, n do sum = sum + calendars[k].total - calendars[k].gone end
	if sum <= room then return t end

	for k = 1, n do calendars[k].from = after(calendars[k], t - window) end
	while true do
		local last = -math.huge
		sum = 0
		for k = 1, n do
			local c = calendars[k]
			c.to = max(after(c, bound), c.from)
			c.upto = before(c, c.to)
			if c.to > c.from then
				sum, last = sum + c.upto - before(c, c.from), max(last, (get(c, c.to - 1)))
			end
		end
		if sum <= room then return t end

		-- Find the latest start of a run that ends at last and costs more than room.
		local start = t - window
		for k = n, 1, -1 do
			local c = calendars[k]
			local lo, hi = k == n and c.from or search(c, start, c.from, c.to), c.to
			while lo < hi do
				local mid = floor((lo + hi) / 2)
				local at, cost = get(c, mid), c.upto - before(c, mid)
				for j = 1, n do
					local other = calendars[j]
					if j ~= k and cost <= room and other.to > other.from and get(other, other.to - 1) >= at then
						cost = cost + other.upto - before(other, search(other, at - 1, other.from, other.to))
					end
				end
				if cost > room then start, lo = at, mid + 1 else hi = mid end
			end
		end
		if last < start + window then return start + window end
		bound = start + window - 1
	end
end

-- Returns the cost in the fullest window that contains now.
local function peak(calendars, now, window)
	local most = load(calendars, now - window, now)
	for _, c in ipairs(calendars) do
		for i = after(c, now), c.tail - 1 do
			local at = get(c, i)
			if at >= now + window then break end
			most = max(most, load(calendars, at - window, at))
		end
	end
	return most
end

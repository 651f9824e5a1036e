package limiter

import (
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"time"
)

// A snapshot is snapshotMagic, a version byte, a gob stream of one savedHeader
// and shardCount savedShards, and a CRC-32 of all that. The field names of the
// saved types are the format: add to them, but change none.
const (
	snapshotMagic   = "x429 state\n"
	snapshotVersion = 1
)

type savedHeader struct {
	Wall        time.Time
	Now         Instant
	Epoch, Salt uint64
}

type savedShard struct {
	Buckets []savedBucket
	Callers []savedCaller
	Used    []savedBooking // unreserved tickets
}

type savedBucket struct {
	Key              []byte
	Count            int64
	Window           Instant
	Admitted         []int64 // see calendar.save
	Asker            uint32
	AskedAt, OtherAt Instant
	Line             *savedLine
}

type savedLine struct {
	Plan, Missed                []int64
	Places, Vacancies           []savedPlace
	LongestTTL, DebtUntil, Ends Instant
}

type savedPlace struct {
	At, Expires Instant
	Cost        int64
}

type savedCaller struct {
	Key      Key
	Until    Instant
	Lapsed   bool
	Bookings []savedBooking
}

type savedBooking struct {
	Ticket        Ticket
	Used, Keyless bool
	Shares        []share
	Longest       int
	Violated      ChargeSet
}

// Snapshot writes the store's state to w. It locks one shard at a time, and
// calls pause after each. Its tickets are worth restoring only if the store was
// closed first.
func (m *Memory) Snapshot(w io.Writer, now time.Time, pause func()) error {
	sum := crc32.NewIEEE()
	summed := io.MultiWriter(w, sum)
	if _, err := summed.Write(append([]byte(snapshotMagic), snapshotVersion)); err != nil {
		return err
	}
	encoder := gob.NewEncoder(summed)
	if err := encoder.Encode(savedHeader{now, m.instant(now), m.epoch, m.salt}); err != nil {
		return err
	}
	for i := range m.shards {
		if err := encoder.Encode(m.shards[i].save(m.closed.Load())); err != nil {
			return err
		}
		pause()
	}
	_, err := w.Write(sum.Sum(nil))
	return err
}

func (s *shard) save(tickets bool) (saved savedShard) {
	s.mu.Lock()
	defer s.mu.Unlock()

	saved.Buckets = make([]savedBucket, 0, s.len())
	s.each(s.len(), func(key Key, b *bucket) {
		if b.window == 0 {
			return // slots end with the process
		}
		sb := savedBucket{key[:], b.count, b.window, b.admitted.save(), b.asker, b.askedAt, b.otherAt, nil}
		if l := b.line; l != nil && tickets {
			sb.Line = &savedLine{l.plan.save(), l.missed.save(), savePlaces(l.places), savePlaces(l.vacancies), l.longestTTL, l.debtUntil, l.ends}
		}
		saved.Buckets = append(saved.Buckets, sb)
	})
	if !tickets {
		return saved
	}

	// A reserved ticket that was used needs no record: unknown is spent.
	for key, c := range s.callers {
		sc := savedCaller{Key: key, Until: c.until, Lapsed: c.lapsed}
		for _, b := range c.places {
			sc.Bookings = append(sc.Bookings, b.save())
		}
		if c.standing != nil && !c.standing.ID.Reserved {
			sc.Bookings = append(sc.Bookings, c.standing.save())
		}
		saved.Callers = append(saved.Callers, sc)
	}
	for _, b := range s.bookings {
		if !b.ID.Reserved {
			saved.Used = append(saved.Used, b.save())
		}
	}
	return saved
}

// Restore fills a store that has not been used yet from a snapshot. Unless
// tickets is set, which is safe only the first time that a closed store's
// snapshot is restored, it takes the counts alone and every ticket is void.
// After an error the store is empty.
func (m *Memory) Restore(snapshot []byte, now time.Time, tickets bool) error {
	body, ok := bytes.CutPrefix(snapshot, []byte(snapshotMagic))
	end := len(snapshot) - crc32.Size
	switch {
	case !ok || len(body) <= crc32.Size:
		return errors.New("it is not an x429 state file")
	case body[0] != snapshotVersion:
		return fmt.Errorf("it has format version %d, and this build reads version %d", body[0], snapshotVersion)
	case crc32.ChecksumIEEE(snapshot[:end]) != binary.BigEndian.Uint32(snapshot[end:]):
		return errors.New("its checksum is wrong, so it was cut short or changed")
	}

	decoder := gob.NewDecoder(bytes.NewReader(body[1:]))
	var header savedHeader
	err := decoder.Decode(&header)
	if err == nil {
		// Time spent down counts, but a wall clock set back frees nothing.
		m.start, m.started = now, header.Now+max(micros(now.Sub(header.Wall)), 0)
		if m.salt = header.Salt; tickets {
			m.epoch = header.Epoch
		}
	}
	for i := 0; i < shardCount && err == nil; i++ {
		var saved savedShard
		if err = decoder.Decode(&saved); err == nil {
			err = m.restoreShard(&m.shards[i], &saved, tickets)
		}
	}
	if err != nil {
		m.init(now)
	}
	return err
}

func (m *Memory) restoreShard(s *shard, saved *savedShard, tickets bool) error {
	s.lock(m.started)
	defer s.mu.Unlock()
	defer func() { m.size.Add(int64(s.len())) }()

	for _, sb := range saved.Buckets {
		if len(sb.Key) != len(Key{}) || sb.Window <= 0 {
			return errors.New("it holds an invalid bucket")
		}
		b := &bucket{count: sb.Count, window: sb.Window, admitted: restoreCalendar(sb.Admitted), asker: sb.Asker, askedAt: sb.AskedAt, otherAt: sb.OtherAt}
		if l := sb.Line; l != nil && tickets {
			b.line = &line{
				plan: restoreCalendar(l.Plan), missed: restoreCalendar(l.Missed),
				places: restorePlaces(l.Places), vacancies: restorePlaces(l.Vacancies),
				longestTTL: l.LongestTTL, debtUntil: l.DebtUntil, ends: l.Ends,
			}
			for _, v := range b.line.vacancies {
				b.line.vacant += v.cost
			}
		}
		if b.advance(s.clock); !b.idle() {
			s.put(Key(sb.Key), b, absent, true)
		}
	}
	if !tickets {
		return nil
	}

	for _, sc := range saved.Callers {
		c := &caller{until: sc.Until, lapsed: sc.Lapsed}
		s.callers[sc.Key] = c
		for _, sb := range sc.Bookings {
			b := sb.restore()
			b.owner, b.placed = c, b.ID.Reserved
			if c.take(b); b.placed {
				s.bookings[b.ID.Serial] = b
			}
		}
	}
	for _, sb := range saved.Used {
		s.bookings[sb.Ticket.ID.Serial] = sb.restore()
	}
	m.booked.Add(int64(len(s.bookings)))
	return nil
}

// save returns the time and the cost of each entry, in turn.
func (c *calendar) save() []int64 {
	saved := make([]int64, 0, 2*len(c.entries()))
	for i, e := range c.entries() {
		saved = append(saved, int64(e.at), c.cost(i, i+1))
	}
	return saved
}

func restoreCalendar(saved []int64) (c calendar) {
	for ; len(saved) >= 2; saved = saved[2:] {
		c.add(Instant(saved[0]), saved[1])
	}
	return c
}

func savePlaces(places []place) (saved []savedPlace) {
	for _, p := range places {
		saved = append(saved, savedPlace{p.at, p.expires, p.cost})
	}
	return saved
}

func restorePlaces(saved []savedPlace) (places []place) {
	for _, p := range saved {
		places = append(places, place{p.At, p.Expires, p.Cost})
	}
	return places
}

func (b *booking) save() savedBooking {
	return savedBooking{b.Ticket, b.used, b.keyless, b.shares, b.longest, b.violated}
}

func (sb *savedBooking) restore() *booking {
	return &booking{
		Ticket: sb.Ticket, expires: sb.Ticket.ID.Due + sb.Ticket.ttl(), used: sb.Used, keyless: sb.Keyless,
		shares: sb.Shares, longest: sb.Longest, violated: sb.Violated,
	}
}

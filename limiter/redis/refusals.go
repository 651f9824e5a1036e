package redis

import (
	"encoding/binary"
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyx429/caddy-x429/limiter"
)

const (
	// A caller is flooding from this many refusals in a row, each within
	// floodGap of the last. It then gets its last refusal again for up to
	// repeatFor, without a call to the server.
	floodStreak = 8
	floodGap    = time.Second
	repeatFor   = 100 * time.Millisecond
)

var floodSeed = maphash.MakeSeed()

// refusals remembers the latest refusal of each flooding caller. Callers that
// share a slot only cost the server more calls.
type refusals struct {
	slots [4096]refusal

	// A refusal is repeated only while these stand still.
	resets atomic.Uint32
	amends [4096]atomic.Uint32 // by caller
}

type refusal struct {
	mu       sync.Mutex
	request  uint64 // a hash of all that the answer depends on
	streak   int
	decision limiter.Decision
	at       time.Time
	until    time.Time
	asking   bool // one request is fetching the next answer
}

// A flood is one request's view of its slot. Without a slot it does nothing.
type flood struct {
	*refusal
	request uint64
	keyed   bool
}

func (r *refusals) amendsBy(caller limiter.Key) *atomic.Uint32 {
	return &r.amends[maphash.Comparable(floodSeed, caller)%uint64(len(r.amends))]
}

func (r *refusals) of(req *limiter.Request) flood {
	if req.Payment != nil || req.Peek || req.Patience > 0 {
		return flood{}
	}
	facts := append(make([]byte, 0, 256), req.Caller[:]...)
	facts = numbers(facts).add(bits(req.Keyed, req.Ticketless), int64(len(req.Upgrades)), int64(r.resets.Load()), int64(r.amendsBy(req.Caller).Load()))
	if req.Ticket != nil {
		facts = binary.AppendUvarint(facts, req.Ticket.ID.Serial)
	}
	for _, c := range req.Charges {
		facts = numbers(append(facts, c.Bucket[:]...)).add(c.Count, int64(c.Window), c.Cost)
	}
	request := maphash.Bytes(floodSeed, facts)
	return flood{&r.slots[request%uint64(len(r.slots))], request, req.Keyed && req.Ticket == nil}
}

// recall returns the refusal to repeat, if there is one.
func (f flood) recall(now time.Time) (limiter.Decision, bool) {
	if f.refusal == nil {
		return limiter.Decision{}, false
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.refusal.request != f.request || f.streak < floodStreak || !now.Before(f.until) {
		return limiter.Decision{}, false
	}
	// Halfway, one request goes to the server, so that the others never have to.
	elapsed := max(now.Sub(f.at), 0)
	if elapsed > repeatFor/2 && !f.asking {
		f.asking = true
		return limiter.Decision{}, false
	}
	d := f.decision
	d.Fresh, d.Wait, d.Budget.Reset = false, max(d.Wait-elapsed, 0), max(d.Budget.Reset-elapsed, 0)
	return d, true
}

// note records the server's answer.
func (f flood) note(now time.Time, d limiter.Decision) {
	if f.refusal == nil {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.refusal.request != f.request || now.Sub(f.at) > floodGap {
		f.refusal.request, f.streak = f.request, 0
	}
	f.decision, f.at, f.until, f.asking = d, now, now, false
	if d.Outcome == limiter.Admitted {
		f.streak = 0
		return
	}
	f.streak++

	// Each keyed request is due a place of its own, and no repeat may outlast its
	// ticket's turn, or the point at which an unreserved one could be reserved.
	lasts := repeatFor
	switch {
	case f.keyed && d.Reserved && d.Fresh:
		lasts = 0
	case d.Offers() && !d.Reserved && d.Wait > limiter.StockWait:
		lasts = min(lasts, d.Wait-limiter.StockWait)
	case d.Offers():
		lasts = min(lasts, d.Wait-time.Millisecond)
	}
	f.until = now.Add(lasts)
}

// forget is for when req may have freed room.
func (r *refusals) forget(req *limiter.Request) { r.amendsBy(req.Caller).Add(1) }

func (r *refusals) forgetAll() { r.resets.Add(1) }

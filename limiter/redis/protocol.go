package redis

import (
	"embed"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"io/fs"
	"math"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/caddyx429/caddy-x429/limiter"
)

//go:embed script/*.lua
var scriptFiles embed.FS

// script is never retried: after a lost reply it may have run.
var script = func() *valkey.Lua {
	var source []byte
	names, _ := fs.Glob(scriptFiles, "script/*.lua")
	for _, name := range names {
		text, _ := scriptFiles.ReadFile(name)
		source = append(source, text...)
	}
	return valkey.NewLuaScript(string(source))
}()

// formatVersion is part of every key, so that nodes that store things
// differently never read each other's entries.
const formatVersion = "1"

type op int64

const (
	opDecide op = iota + 1
	opSettle
	opCancel
	opRenew
	opSurvey
	opUsage
	opReset
)

// Answers that are no limiter.Outcome.
const (
	tooLate   = -1
	needOwner = -2
)

// A call is one run of the script.
//
// Its keys are the epoch, the caller, the owner of the ticket presented, that
// ticket, and the ticket issued or claimed; then for each charge its bucket and
// its limit's two tallies. Its arguments are numbers packed as doubles: a header
// and the charges, the ticket presented, and the ticket claimed.
type call struct {
	op      op
	req     *limiter.Request
	serial  uint64           // for a new ticket, and of the request's lease
	d       limiter.Decision // the admission to settle or cancel
	changes []int64
	owner   string
}

// newSerial returns a number that a double holds exactly.
func newSerial() uint64 { return 1 + rand.Uint64N(1<<53-1) }

type numbers []byte

func (n numbers) add(values ...int64) numbers {
	for _, v := range values {
		n = binary.LittleEndian.AppendUint64(n, math.Float64bits(float64(v)))
	}
	return n
}

func (n numbers) get(i int) int64 {
	return int64(math.Float64frombits(binary.LittleEndian.Uint64(n[8*i:])))
}

func bits(flags ...bool) (set int64) {
	for i, flag := range flags {
		if flag {
			set |= 1 << i
		}
	}
	return set
}

// encode returns the keys and arguments. Unless they are zero, clock stands in
// for the server's, and the script does nothing after deadline.
func (c *call) encode(prefix string, clock, deadline limiter.Instant) (keys, args []string) {
	req := c.req
	name := func(kind string, id []byte) string { return prefix + kind + hex.EncodeToString(id) }
	ticketKey := func(serial uint64) string { return prefix + "t:" + strconv.FormatUint(serial, 16) }

	callerKey := req.CallerKey()
	caller, issued := name("c:", callerKey[:]), ticketKey(c.serial)
	owner, presented := caller, issued
	args = make([]string, 3)
	if c.owner != "" {
		owner = c.owner
	}
	if req.Ticket != nil {
		presented, args[1] = ticketKey(req.Ticket.ID.Serial), encodeTicket(req.Ticket)
	}
	patience := req.Patience.Microseconds()
	if c.op != opDecide {
		patience = int64(c.d.At) // which shares its place
		if c.d.Ticket.ID.Reserved {
			issued, args[2] = ticketKey(c.d.Ticket.ID.Serial), encodeTicket(&c.d.Ticket)
		}
	}

	all := req.WithPayment()
	keys = append(make([]string, 0, 5+3*(len(all)+len(req.Upgrades))), prefix+"epoch", caller, owner, presented, issued)
	packed := make(numbers, 0, 80+64*(len(all)+len(req.Upgrades))).add(
		int64(c.op), int64(clock), int64(deadline),
		bits(req.Keyed, req.Ticketless, req.Peek, req.Ticket != nil, req.Payment != nil),
		int64(binary.LittleEndian.Uint32(req.Caller[8:])), int64(c.serial), patience,
		int64(len(req.Enforced())), int64(len(req.Charges)), int64(len(all)))
	addCharge := func(ch *limiter.Charge, change int64, u limiter.Upgrade) {
		tag := ch.Bucket.Tag()
		keys = append(keys, name("b:", ch.Bucket[:]), name("k:", tag[:]), name("w:", tag[:]))
		packed = packed.add(ch.Count, ch.Window.Microseconds(), ch.Cost, ch.TicketTTL.Truncate(time.Millisecond).Microseconds(),
			ch.MaxWait.Microseconds(), change, int64(u.Skips), u.Wait.Microseconds())
	}
	for i := range all {
		var change int64
		var paidFor limiter.Upgrade
		if i < len(c.changes) && !c.d.Uncharged.Has(i) {
			change = c.changes[i]
		}
		if i == len(req.Charges) {
			paidFor = req.Payment.Upgrade
		}
		addCharge(&all[i], change, paidFor)
	}
	for _, u := range req.Upgrades {
		addCharge(&u.Capacity, 0, u)
	}
	args[0] = string(packed)
	return keys, args
}

func encodeTicket(t *limiter.Ticket) string {
	id := t.ID
	return string(numbers(nil).add(int64(id.Serial), int64(id.Epoch), int64(id.Due), int64(id.Issued),
		t.NotAfter.Sub(t.NotBefore).Microseconds(), bits(id.Reserved), t.NotBefore.UnixMicro()))
}

// An answer is what the script returns: answerFields numbers, and for some
// calls more.
type answer struct {
	now     limiter.Instant
	outcome int64
	limiter.Decision
	more numbers
}

const answerFields = 16

func decodeAnswer(raw numbers) (a answer, err error) {
	if len(raw) < 8*answerFields {
		return a, fmt.Errorf("the script answered with %d bytes", len(raw))
	}
	micros := func(i int) time.Duration { return time.Duration(raw.get(i)) * time.Microsecond }
	flags := limiter.ChargeSet(raw.get(3))
	a = answer{now: limiter.Instant(raw.get(0)), outcome: raw.get(1), more: raw[8*answerFields:]}
	a.Decision = limiter.Decision{
		Outcome: limiter.Outcome(max(a.outcome, 0)), Wait: micros(2),
		Reserved: flags.Has(1), Fresh: flags.Has(2), Paid: flags.Has(3),
		Budget:   limiter.Budget{Charge: int(raw.get(9)), Remaining: raw.get(10), Reset: micros(11)},
		Violated: limiter.ChargeSet(raw.get(12)), Upgrades: limiter.ChargeSet(raw.get(13)),
		At: limiter.Instant(raw.get(14)), Uncharged: limiter.ChargeSet(raw.get(15)),
	}
	if serial := raw.get(4); serial != 0 {
		id := limiter.TicketID{
			Serial: uint64(serial), Epoch: uint64(raw.get(5)), Reserved: flags.Has(0),
			Due: limiter.Instant(raw.get(6)), Issued: limiter.Instant(raw.get(7)),
		}
		notBefore := time.UnixMilli(int64(id.Due) / 1000)
		a.Ticket = limiter.Ticket{ID: id, NotBefore: notBefore, NotAfter: notBefore.Add(micros(8))}
	}
	return a, nil
}

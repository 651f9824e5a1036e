package limiter

import (
	"encoding/base64"
	"encoding/binary"
	"strings"
	"time"
)

// A Ticket is the limiter's part of a ticket: which one, and when it is good.
// Its times are wall-clock times in whole milliseconds.
type Ticket struct {
	ID        TicketID
	NotBefore time.Time
	NotAfter  time.Time
}

// Issued returns when the ticket was first offered, to the millisecond.
func (t *Ticket) Issued() time.Time { return t.NotBefore.Add((t.ID.Issued - t.ID.Due).duration()) }

func (t *Ticket) ttl() Instant { return micros(t.NotAfter.Sub(t.NotBefore)) }

// A TicketID identifies a ticket to the store that issued it. The zero value
// is a ticket that no store knows.
type TicketID struct {
	// Epoch changes whenever a store loses its state, which voids its tickets.
	Epoch uint64

	// Serial tells a store's tickets apart.
	Serial uint64

	// Due is NotBefore on the store's clock, which a step of the wall clock
	// does not move.
	Due Instant

	// Issued is when the ticket was first offered, on the same clock.
	Issued Instant

	// Reserved says that a place was booked. Presenting a ticket without one
	// is an ordinary attempt.
	Reserved bool
}

const (
	ticketIDPrefix = "tkt_"
	ticketIDSize   = 8 + 8 + 8 + 8 + 1
)

// String returns the ID as it appears in a ticket.
func (id TicketID) String() string {
	var raw [ticketIDSize]byte
	binary.BigEndian.PutUint64(raw[0:], id.Serial)
	binary.BigEndian.PutUint64(raw[8:], id.Epoch)
	binary.BigEndian.PutUint64(raw[16:], uint64(id.Due))
	binary.BigEndian.PutUint64(raw[24:], uint64(id.Issued))
	if id.Reserved {
		raw[32] = 1
	}
	var text [48]byte
	return string(base64.RawURLEncoding.AppendEncode(append(text[:0], ticketIDPrefix...), raw[:]))
}

// ParseTicketID reverses String. Any other text gives the zero TicketID.
func ParseTicketID(s string) TicketID {
	text, ok := strings.CutPrefix(s, ticketIDPrefix)
	raw, err := base64.RawURLEncoding.AppendDecode(make([]byte, 0, ticketIDSize), []byte(text))
	if !ok || err != nil || len(raw) != ticketIDSize {
		return TicketID{}
	}
	return TicketID{
		Serial:   binary.BigEndian.Uint64(raw[0:]),
		Epoch:    binary.BigEndian.Uint64(raw[8:]),
		Due:      Instant(binary.BigEndian.Uint64(raw[16:])),
		Issued:   Instant(binary.BigEndian.Uint64(raw[24:])),
		Reserved: raw[32] == 1,
	}
}

// due reports whether the ticket's time has come. NotBefore is Due rounded
// down to a millisecond, so a holder can be punctual and yet that much early.
func (id TicketID) due(now Instant) bool { return now > id.Due-micros(time.Millisecond) }

package ticket

import (
	"crypto/sha256"
	"slices"
	"sync"
	"time"

	"github.com/caddyx429/caddy-x429/internal/recent"
)

// remembered is how many of its latest tickets an Issuer knows at sight. Older
// ones, and those of other nodes, have their signatures checked.
const remembered = 100_000

// An Issuer signs tickets and recognises its own. It is safe for concurrent use.
type Issuer struct {
	keys   []*SigningKey
	issued *recent.Map[fingerprint, struct{}]
}

// A fingerprint stands for every byte of a ticket's JSON, the signature included.
type fingerprint [16]byte

func fingerprintOf(json []byte) fingerprint {
	sum := sha256.Sum256(json)
	return fingerprint(sum[:])
}

// A Signed is a ticket that one of an Issuer's keys is known to have signed.
// It must not be changed.
type Signed struct {
	Ticket
	json     string
	key      *SigningKey
	listings []listing

	notBefore, notAfter time.Time
}

// Times returns NotBefore and NotAfter.
func (s *Signed) Times() (notBefore, notAfter time.Time) { return s.notBefore, s.notAfter }

// A scratch has room for the JSON of nearly any ticket.
type scratch [1024]byte

var scratches = sync.Pool{New: func() any { return new(scratch) }}

// NewIssuer returns an Issuer that signs with the first key and accepts tickets
// signed by any.
func NewIssuer(first *SigningKey, others ...*SigningKey) *Issuer {
	return &Issuer{keys: append([]*SigningKey{first}, others...), issued: recent.New[fingerprint, struct{}](remembered)}
}

// Keys returns the keys, the one that signs first.
func (is *Issuer) Keys() []*SigningKey { return slices.Clone(is.keys) }

// Issue signs a ticket, whose times are in whole milliseconds. The same arguments
// give the same bytes.
func (is *Issuer) Issue(id string, notBefore, notAfter time.Time, terms *Terms) *Signed {
	key, issuer, resource := is.keys[0], terms.Issuer, terms.Resource
	if !terms.Fit() {
		issuer, resource = abridge(issuer), abridge(resource)
	}
	listings := terms.listings(key, id)
	s := &Signed{key: key, listings: listings, notBefore: notBefore, notAfter: notAfter, Ticket: Ticket{
		ID:        id,
		Issuer:    issuer,
		Resource:  resource,
		Scope:     resource,
		Class:     ClassFree,
		Bind:      terms.binding(key),
		NotBefore: NewTimestamp(notBefore),
		NotAfter:  NewTimestamp(notAfter),
		Nonce:     formatNonce(listings),
	}}
	room := scratches.Get().(*scratch)
	defer scratches.Put(room)
	json := s.appendSigning(room[:0], key)
	s.json = string(json)
	is.issued.Put(fingerprintOf(json), struct{}{})
	return s
}

// Verify decodes a value of HeaderTicket and checks its signature. An error is
// a *Rejection.
func (is *Issuer) Verify(header string) (*Signed, error) {
	s, room := new(Signed), scratches.Get().(*scratch)
	defer scratches.Put(room)
	json, err := s.decode(header, room[:0])
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(is.keys, func(k *SigningKey) bool { return k.id == s.KeyID })
	if i < 0 {
		return nil, &Rejection{InvalidSignature, "The ticket names a key that this server does not have."}
	}
	s.key = is.keys[i]
	if _, ours := is.issued.Get(fingerprintOf(json)); !ours && !s.key.signed(&s.Ticket) {
		return nil, &Rejection{InvalidSignature, "The ticket's signature does not match its contents."}
	}
	s.listings = parseNonce(s.Nonce)
	return s, nil
}

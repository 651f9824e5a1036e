package ticket

import (
	"hash/maphash"
	"slices"
	"sync/atomic"
	"time"
)

// remembered is how many recent tickets an Issuer keeps. One that has dropped
// out is signed or verified again, with the same result.
const remembered = 4096

// An Issuer signs tickets and recognises its own. It is safe for concurrent use.
type Issuer struct {
	keys []*SigningKey
	seed maphash.Seed

	byID   [remembered]atomic.Pointer[Signed] // to repeat a ticket without signing
	byJSON [remembered]atomic.Pointer[Signed] // to accept one without verifying
}

// A Signed is a ticket that one of an Issuer's keys is known to have signed.
// It is shared, and must not be changed.
type Signed struct {
	Ticket
	json     []byte
	key      *SigningKey
	listings []listing
	terms    Terms // if it was issued here
}

// NewIssuer returns an Issuer that signs with the first key and accepts tickets
// signed by any.
func NewIssuer(first *SigningKey, others ...*SigningKey) *Issuer {
	return &Issuer{keys: append([]*SigningKey{first}, others...), seed: maphash.MakeSeed()}
}

// Keys returns the keys, the one that signs first.
func (is *Issuer) Keys() []*SigningKey { return slices.Clone(is.keys) }

// Issue returns the ticket with the given ID. An ID always comes with the same
// times.
func (is *Issuer) Issue(id string, notBefore, notAfter time.Time, terms *Terms) *Signed {
	slot := &is.byID[maphash.String(is.seed, id)%remembered]
	if s := slot.Load(); s != nil && s.ID == id && s.terms.equal(terms) {
		return s
	}

	key, issuer, resource := is.keys[0], terms.Issuer, terms.Resource
	if !terms.Fit() {
		issuer, resource = abridge(issuer), abridge(resource)
	}
	t := Ticket{
		ID:        id,
		Issuer:    issuer,
		Resource:  resource,
		Scope:     resource,
		Class:     ClassFree,
		Bind:      terms.binding(key),
		NotBefore: NewTimestamp(notBefore),
		NotAfter:  NewTimestamp(notAfter),
		Nonce:     terms.nonce(key, id),
	}
	t.Sign(key)

	s := newSigned(&t, key)
	if !terms.Fit() {
		return s // its terms are too large to keep
	}
	s.terms = *terms
	s.terms.Charges = slices.Clone(terms.Charges)
	slot.Store(s)
	is.byJSON[maphash.Bytes(is.seed, s.json)%remembered].Store(s)
	return s
}

// Verify decodes a value of HeaderTicket and checks its signature. An error is
// a *Rejection.
func (is *Issuer) Verify(header string) (*Signed, error) {
	if s := is.recall(header); s != nil {
		return s, nil
	}
	t, err := Decode(header)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(is.keys, func(k *SigningKey) bool { return k.id == t.KeyID })
	if i < 0 {
		return nil, &Rejection{InvalidSignature, "The ticket names a key that this server does not have."}
	}
	if !t.SignedBy(is.keys[i].Public()) {
		return nil, &Rejection{InvalidSignature, "The ticket's signature does not match its contents."}
	}
	return newSigned(t, is.keys[i]), nil
}

// recall returns the recent ticket whose very bytes the header holds, or nil.
func (is *Issuer) recall(header string) *Signed {
	if len(header) > MaxEncodedSize {
		return nil
	}
	raw, err := DecodeBase64(header)
	if s := is.byJSON[maphash.Bytes(is.seed, raw)%remembered].Load(); err == nil && s != nil && string(s.json) == string(raw) {
		return s
	}
	return nil
}

func newSigned(t *Ticket, key *SigningKey) *Signed {
	return &Signed{Ticket: *t, json: t.JSON(), key: key, listings: parseNonce(t.Nonce)}
}

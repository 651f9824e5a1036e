package ticket

import (
	"slices"
	"time"
)

// An Issuer signs tickets and recognises its own. It is safe for concurrent use.
type Issuer struct {
	keys   []*SigningKey
	recent recent
}

// A Signed is a ticket that one of an Issuer's keys is known to have signed.
// It is shared, and must not be changed.
type Signed struct {
	Ticket
	json  string
	key   *SigningKey
	terms Terms // if it was issued here
}

// NewIssuer returns an Issuer that signs with the first key and accepts tickets
// signed by any.
func NewIssuer(first *SigningKey, others ...*SigningKey) *Issuer {
	return &Issuer{keys: append([]*SigningKey{first}, others...)}
}

// Keys returns the keys, the one that signs first.
func (is *Issuer) Keys() []*SigningKey { return slices.Clone(is.keys) }

// Issue returns the ticket with the given ID. An ID always comes with the same
// times.
func (is *Issuer) Issue(id string, notBefore, notAfter time.Time, terms *Terms) *Signed {
	if s := is.recent.withID(id); s != nil && s.terms.equal(terms) {
		return s
	}

	key, issuer, resource := is.keys[0], terms.Issuer, terms.Resource
	if !terms.Fit() {
		issuer, resource = abridge(issuer), abridge(resource)
	}
	s := &Signed{key: key, Ticket: Ticket{
		ID:        id,
		Issuer:    issuer,
		Resource:  resource,
		Scope:     resource,
		Class:     ClassFree,
		Bind:      terms.binding(key),
		NotBefore: NewTimestamp(notBefore),
		NotAfter:  NewTimestamp(notAfter),
		Nonce:     terms.nonce(key, id),
	}}
	s.json = s.Sign(key)

	if terms.Fit() { // else they are too large to keep
		s.terms = *terms
		s.terms.Charges = slices.Clone(terms.Charges)
		is.recent.add(s)
	}
	return s
}

// Verify decodes a value of HeaderTicket and checks its signature. An error is
// a *Rejection.
func (is *Issuer) Verify(header string) (*Signed, error) {
	if s := is.recent.withHeader(header); s != nil {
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
	return &Signed{Ticket: *t, json: string(t.JSON()), key: is.keys[i]}, nil
}

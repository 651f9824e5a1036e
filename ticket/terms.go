package ticket

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
)

// Terms are the facts of a request that its ticket is bound to.
type Terms struct {
	Issuer   string
	Resource string

	// A ticket is bound to the ClientKey if there is one, else to the Caller.
	ClientKey string
	Caller    [16]byte

	Charges []Charge
}

// A Charge is what a request costs in one bucket of one limit. A ticket's
// nonce lists them, with each bucket replaced by a keyed digest.
type Charge struct {
	Limit  LimitID
	Bucket [16]byte
	Cost   int64
}

// A LimitID tells the limits of a server apart.
type LimitID [6]byte

const (
	noncePrefix      = "n_"
	bucketDigestSize = 8
	callerDigestSize = 16
)

// Equal reports whether t and u make the same tickets.
func (t *Terms) Equal(u *Terms) bool {
	return t.Issuer == u.Issuer && t.Resource == u.Resource && t.ClientKey == u.ClientKey &&
		t.Caller == u.Caller && slices.Equal(t.Charges, u.Charges)
}

// Fit reports whether a ticket can spell out its issuer and resource and stay
// within MaxEncodedSize. If not it abridges them, and a client that compares
// them with its request will not use it.
func (t *Terms) Fit() bool {
	const fixed = 570 // names, times, signature, and the longest ID and key ID
	size := fixed + len(t.Issuer) + 2*len(t.Resource) + 2*len(t.ClientKey) + 28*len(t.Charges)
	return base64.RawURLEncoding.EncodedLen(size) <= MaxEncodedSize
}

// abridge shortens a long string to its start and a digest of the whole.
func abridge(s string) string {
	const keep = 128
	if len(s) <= 2*keep {
		return s
	}
	return fmt.Sprintf("%s...%x", strings.ToValidUTF8(s[:keep], ""), sha256.Sum256([]byte(s)))
}

func (t *Terms) binding(key *SigningKey) Binding {
	if t.ClientKey != "" {
		return Binding{BindClientKey, t.ClientKey}
	}
	return callerBinding(key, t.Caller)
}

func callerBinding(key *SigningKey, caller [16]byte) Binding {
	digest := key.digests.Sum("caller", caller, "")
	return Binding{BindCaller, encodeBase64("hmac:", digest[:callerDigestSize])}
}

// listings returns the charges as the ticket with the given ID lists them.
func (t *Terms) listings(key *SigningKey, id string) []listing {
	listings := make([]listing, len(t.Charges))
	for i, c := range t.Charges {
		listings[i] = listing{c.Limit, bucketDigest(key, id, c.Bucket), c.Cost}
	}
	return listings
}

func bucketDigest(key *SigningKey, id string, bucket [16]byte) [bucketDigestSize]byte {
	digest := key.digests.Sum("bucket", bucket, id)
	return [bucketDigestSize]byte(digest[:])
}

// A listing is a Charge as a nonce holds it.
type listing struct {
	limit  LimitID
	bucket [bucketDigestSize]byte
	cost   int64
}

func formatNonce(listings []listing) string {
	raw := make([]byte, 0, 64)
	for _, l := range listings {
		raw = binary.AppendUvarint(append(append(raw, l.limit[:]...), l.bucket[:]...), uint64(l.cost))
	}
	return encodeBase64(noncePrefix, raw)
}

// parseNonce returns nil for a nonce that formatNonce did not write.
func parseNonce(nonce string) (listings []listing) {
	raw, err := appendBase64Decoded(make([]byte, 0, 64), strings.TrimPrefix(nonce, noncePrefix))
	if err != nil {
		return nil
	}
	const idSize = len(LimitID{})
	for len(raw) > idSize+bucketDigestSize {
		cost, n := binary.Uvarint(raw[idSize+bucketDigestSize:])
		if n <= 0 {
			return nil
		}
		listings = append(listings, listing{LimitID(raw), [bucketDigestSize]byte(raw[idSize:]), int64(cost)})
		raw = raw[idSize+bucketDigestSize+n:]
	}
	if len(raw) > 0 {
		return nil
	}
	return listings
}

// Names reports whether the ticket was issued for a limit that is accepts.
func (s *Signed) Names(is func(LimitID) bool) bool {
	return slices.ContainsFunc(s.listings, func(l listing) bool { return is(l.limit) })
}

func spells(got, want string) bool { return got == want || got == abridge(want) }

// CheckResource returns a *Rejection unless the ticket is for resource.
func (s *Signed) CheckResource(resource string) error {
	if !spells(s.Resource, resource) {
		return &Rejection{WrongResource, "The ticket is for another method or path."}
	}
	return nil
}

// Check returns a *Rejection unless the ticket was issued on the given terms.
// The request may have limits that the ticket does not name, as long as it
// names one.
func (s *Signed) Check(terms *Terms) error {
	if err := s.CheckResource(terms.Resource); err != nil {
		return err
	}
	switch {
	case !spells(s.Issuer, terms.Issuer):
		return &Rejection{WrongResource, "The ticket is from another issuer."}
	case s.Bind.Type == BindClientKey && s.Bind.Value != terms.ClientKey:
		return &Rejection{WrongBinding, "The ticket is bound to another X429-Client-Key."}
	case s.Bind.Type != BindClientKey && !hmac.Equal([]byte(s.Bind.Value), []byte(callerBinding(s.key, terms.Caller).Value)):
		return &Rejection{WrongBinding, "The ticket is bound to another caller."}
	}

	named := len(s.listings) == 0 // no store knows such a ticket, and will say so
	for _, c := range terms.Charges {
		if !slices.ContainsFunc(s.listings, func(l listing) bool { return l.limit == c.Limit }) {
			continue
		}
		named = true
		digest := bucketDigest(s.key, s.ID, c.Bucket)
		i := slices.IndexFunc(s.listings, func(l listing) bool { return l.bucket == digest })
		if i < 0 {
			return &Rejection{WrongBinding, "The ticket was booked for another user, address or key."}
		}
		if c.Cost > s.listings[i].cost {
			return &Rejection{WrongBinding, "The ticket was booked for a lower cost."}
		}
	}
	if !named {
		return &Rejection{WrongBinding, "The ticket was booked for other limits."}
	}
	return nil
}

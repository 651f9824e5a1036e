// Package mac makes keyed digests of short values, without allocating.
package mac

import (
	"crypto/hmac"
	"crypto/sha256"
	"hash"
	"sync"
)

// A Key is a secret for HMAC-SHA-256. It is safe for concurrent use.
type Key struct{ states sync.Pool }

type state struct {
	hash.Hash
	room [96]byte
}

// NewKey returns the key with the given secret, which must not change.
func NewKey(secret []byte) *Key {
	k := new(Key)
	k.states.New = func() any { return &state{Hash: hmac.New(sha256.New, secret)} }
	return k
}

// Sum returns the digest of its arguments, one after the other.
func (k *Key) Sum(purpose string, value [16]byte, salt string) [sha256.Size]byte {
	s := k.states.Get().(*state)
	defer k.states.Put(s)
	s.Reset()
	s.Write(append(append(append(s.room[:0], purpose...), value[:]...), salt...))
	return [sha256.Size]byte(s.Sum(s.room[:0]))
}

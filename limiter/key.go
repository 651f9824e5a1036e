package limiter

import (
	"crypto/sha256"
	"encoding/binary"
)

// A Key names a bucket or a caller. It is a digest, so it has one size whatever
// a client sent, and is the same in every process.
type Key [16]byte

// With returns the key for part within k. Keys reached through different
// sequences of parts differ, wherever the parts are cut.
func (k Key) With(part string) Key {
	var buf [128]byte
	sum := sha256.Sum256(append(append(buf[:0], k[:]...), part...))
	return Key(sum[:len(k)])
}

// word returns 64 bits of the key.
func (k Key) word() uint64 { return binary.LittleEndian.Uint64(k[:]) }

// callerKey names the request's caller on the request's set of buckets.
func (r *Request) callerKey() Key {
	k := r.Caller
	for i := range r.enforced() {
		k = k.With(string(r.Charges[i].Bucket[:]))
	}
	return k
}

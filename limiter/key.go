package limiter

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"
)

// A Key names a limit, a bucket or a caller. It has one size whatever a client
// sent, is the same in every process, and its last eight bytes look random.
type Key [16]byte

// A Tag is the part that a limit's key shares with those of its buckets. It
// lets a store keep statistics per limit.
type Tag [4]byte

// NewKey returns the key from which others derive: that of a limit, say.
func NewKey(name string) Key {
	sum := sha256.Sum256([]byte(name))
	return Key(sum[:])
}

// With returns the key for part within k. Keys reached through different
// sequences of parts differ, wherever the parts are cut.
func (k Key) With(part string) Key {
	var buf [128]byte
	sum := sha256.Sum256(append(append(buf[:0], k[:]...), part...))
	copy(k[len(Tag{}):], sum[:])
	return k
}

// Tag returns the tag of the key that k derives from.
func (k Key) Tag() Tag { return Tag(k[:]) }

// word returns 64 bits that are k's own.
func (k Key) word() uint64 { return binary.LittleEndian.Uint64(k[8:]) }

// CallerKey names the request's caller on the request's set of buckets. It is
// always a digest.
func (r *Request) CallerKey() Key {
	k := r.Caller
	if len(r.Enforced()) == 0 {
		return k.With("")
	}
	for i := range r.Enforced() {
		k = k.With(string(r.Charges[i].Bucket[:]))
	}
	return k
}

// A callerMemo holds one CallerKey with what it was made from, so that a caller
// who floods is hashed only once.
type callerMemo struct {
	caller  Key
	buckets []Key
	key     Key
}

func (m *callerMemo) keyOf(r *Request) Key {
	charges := r.Enforced()
	if m.caller != r.Caller || !slices.EqualFunc(m.buckets, charges, func(k Key, c Charge) bool { return k == c.Bucket }) {
		m.caller, m.buckets, m.key = r.Caller, m.buckets[:0], r.CallerKey()
		for i := range charges {
			m.buckets = append(m.buckets, charges[i].Bucket)
		}
	}
	return m.key
}

package limiter

import "math/bits"

// A ChargeSet is a set of indexes into Request.Charges, or a list like it.
type ChargeSet uint64

func firstCharges(n int) ChargeSet { return 1<<n - 1 }

// Has reports whether i is in the set.
func (s ChargeSet) Has(i int) bool { return s&(1<<i) != 0 }

// With returns the set with i added.
func (s ChargeSet) With(i int) ChargeSet { return s | 1<<i }

func (s ChargeSet) len() int { return bits.OnesCount64(uint64(s)) }

func (s ChargeSet) first() int { return bits.TrailingZeros64(uint64(s)) }

// all yields the indexes in ascending order.
func (s ChargeSet) all(yield func(int) bool) {
	for ; s != 0; s &= s - 1 {
		if !yield(s.first()) {
			return
		}
	}
}

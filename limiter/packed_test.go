package limiter

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func TestBucketComesBackAsItWasStored(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	upTo := func(limits ...int64) int64 { return 1 + rng.Int64N(limits[rng.IntN(len(limits))]) }
	s, limit, forms, seen := new(shard), NewKey("limit"), [4]form{}, [4]int{}
	s.init()

	for range 20_000 {
		b := &bucket{count: upTo(100, math.MaxUint16, MaxCount), window: micros(MaxWindow), asker: rng.Uint32(), askedAt: 10 * micros(MaxWindow)}
		if rng.IntN(20) == 0 {
			b.window = micros(time.Minute)
		}
		if rng.IntN(2) == 0 {
			b.otherAt = b.askedAt - Instant(upTo(int64(b.window)))
		}
		costs, spread := upTo(3, 1<<costBits+100, 1<<(costBits+1)), upTo(1, 1000, int64(b.window), 3*int64(b.window))
		for range upTo(1, 5, 2*maxPacked) {
			b.admitted.add(b.askedAt+Instant(rng.Int64N(spread)-spread/2), upTo(costs))
		}

		i := rng.IntN(len(forms))
		key := limit.With(string(rune(i)))
		s.put(key, b, forms[i], true)
		if forms[i] == whole {
			if _, still := s.buckets[key]; still {
				s.buckets[key] = b // a whole bucket is changed in place
			}
		}
		got, form := s.find(key)
		forms[i] = form
		if seen[form]++; form == packedFirst {
			b.count = min(b.count, math.MaxUint16)
		}
		if !slices.Equal(got.admitted.save(), b.admitted.save()) || got.count != b.count || got.window != b.window ||
			got.asker != b.asker || got.askedAt != b.askedAt || got.otherAt != b.otherAt {
			t.Fatalf("form %d: got %+v, want %+v", form, got, b)
		}
		if tally := s.tally(key); tally.keys != s.len() || tally.packed != len(s.fews)+len(s.firsts) || tally.keys > len(forms) {
			t.Fatalf("the tally is %+v with %d buckets, %d of them whole", tally, s.len(), len(s.buckets))
		}
	}
	if slices.Min(seen[whole:]) < 100 {
		t.Errorf("the forms came up %v times", seen)
	}
}

func TestBusyBucketIsPackedOnceItRests(t *testing.T) {
	s, req := newStory(t), stock("ann", charge("5/1m"))
	key := req.Charges[0].Bucket
	expect := func(want form) {
		t.Helper()
		if _, got := s.store.shardFor(key).find(key); got != want {
			t.Fatalf("the form is %d, want %d", got, want)
		}
	}
	s.admitted(req)
	expect(packedFirst)
	s.sleep(time.Second)
	s.admitted(req)
	expect(packedFew)
	s.admitted(req)
	expect(whole)

	s.sleep(time.Second)
	s.store.Sweep(s.now)
	expect(packedFew)
	if d := s.admitted(req); d.Budget.Remaining != 1 || d.Budget.Reset != 58*time.Second {
		t.Errorf("the budget is %+v", d.Budget)
	}
	s.sleep(time.Minute - time.Microsecond)
	s.store.Sweep(s.now)
	expect(packedFew)
	s.sleep(time.Microsecond)
	s.store.Sweep(s.now)
	expect(absent)
}

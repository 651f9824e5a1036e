package limiter

import (
	"fmt"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"testing"
	"time"
)

// BenchmarkAdmit has one busy key, or many that each hold ten admissions.
func BenchmarkAdmit(b *testing.B) {
	for _, keys := range []int{1, 10_000, 100_000, 1_000_000} {
		b.Run(fmt.Sprint(keys, " keys"), func(b *testing.B) {
			ctx, now, step := b.Context(), time.Now(), 6*time.Second/time.Duration(keys)
			if keys == 1 {
				step = 100
			}
			store, req := NewMemory(now, 2_000_000), stock("ann", charge("1000000000/1m"))
			buckets, next := make([]Key, keys), 0
			for i := range buckets {
				buckets[i] = key(i)
			}
			admit := func() {
				if now, next = now.Add(step), next+1; next == keys {
					next = 0
				}
				req.Charges[0].Bucket = buckets[next]
				if d, _ := store.Decide(ctx, now, req); d.Outcome != Admitted {
					b.Fatal(d)
				}
			}
			for range 10 * keys {
				admit()
			}
			runtime.GC()
			b.ReportAllocs()
			for b.Loop() {
				admit()
			}
		})
	}
}

// BenchmarkLine books one place and redeems another, with the line between
// them at a steady length.
func BenchmarkLine(b *testing.B) {
	for _, waiting := range []int{10, 10_000} {
		b.Run(fmt.Sprint(waiting, " waiting"), func(b *testing.B) {
			limit := charge("10/s")
			limit.MaxWait = time.Hour
			store, now := NewMemory(start, 1<<40), start
			line := make([]Request, waiting)
			ask := func(req *Request, want Outcome) Ticket {
				d, _ := store.Decide(b.Context(), now, req)
				if d.Outcome != want || want == Refused && !d.Reserved {
					b.Fatal(d)
				}
				return d.Ticket
			}
			for range limit.Count {
				now = now.Add(99 * time.Millisecond)
				ask(keyed("first", limit), Admitted)
			}
			for i := range line {
				line[i] = *keyed(fmt.Sprint(i), limit)
				line[i].Ticket = new(ask(&line[i], Refused))
			}
			for i := 0; b.Loop(); i++ {
				req := &line[i%waiting]
				now = req.Ticket.NotBefore
				ask(req, Admitted)
				ticket := req.Ticket
				req.Ticket = nil
				*ticket, req.Ticket = ask(req, Refused), ticket
				if i%10_000 == 0 {
					store.Sweep(now)
				}
			}
		})
	}
}

func BenchmarkHeapPerKey(b *testing.B) {
	const keys = 1_000_000
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	for b.Loop() {
		before, store, req := heap(), NewMemory(start, keys), stock("ann", charge("1000000/1m"))
		for i := range keys {
			req.Charges[0].Bucket = key(i)
			if _, err := store.Decide(b.Context(), start, req); err != nil {
				b.Fatal(err)
			}
		}
		b.ReportMetric((heap()-before)/float64(store.Len()), "bytes/key")
		runtime.KeepAlive(store)
	}
}

// BenchmarkParallel gives each core keys of its own. Which of them share a shard
// with another core's is up to chance, so it goes through many stores.
func BenchmarkParallel(b *testing.B) {
	const keys, stint = 16, 1 << 16
	stores := make([]*Memory, 32)
	for i := range stores {
		stores[i] = NewMemory(start, DefaultMaxKeys)
	}
	var workers, stints atomic.Int64
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		worker, req := workers.Add(1), stock("ann", charge("1000000000/1m"))
		buckets := make([]Key, keys)
		for i := range buckets {
			buckets[i] = key(worker, i)
		}
		for i := 1; pb.Next(); i++ {
			if worker == 1 && i%stint == 0 {
				stints.Add(1)
			}
			req.Charges[0].Bucket = buckets[i%keys]
			if d, _ := stores[int(stints.Load())%len(stores)].Decide(b.Context(), start, req); d.Outcome != Admitted {
				b.Error(d)
			}
		}
	})
}

// BenchmarkStall reports the slowest decision while a chore goes through a
// million keys.
func BenchmarkStall(b *testing.B) {
	const keys = 1_000_000
	for name, chore := range map[string]func(m *Memory) error{
		"sweep": func(m *Memory) error {
			for m.Len() > 1000 {
				m.Sweep(start.Add(hour))
				time.Sleep(time.Millisecond)
			}
			return nil
		},
		"pack": func(m *Memory) error {
			for range 10 * keys / sweepBatch {
				m.Sweep(start.Add(time.Second))
				time.Sleep(time.Millisecond)
			}
			return nil
		},
		"save": func(m *Memory) error { return StateFile(filepath.Join(b.TempDir(), "state")).Save(m, start) },
		"survey": func(m *Memory) error {
			_, err := m.Survey(b.Context(), start, []Key{key()})
			return err
		},
	} {
		b.Run(name, func(b *testing.B) {
			var worst time.Duration
			admissions := 1
			if name == "pack" {
				admissions = 3 // in a burst, which leaves a bucket whole
			}
			for b.Loop() {
				store, req := NewMemory(start, 2*keys), stock("ann", charge("1000000/1m"))
				for i := range keys {
					req.Charges[0].Bucket = key(i)
					for range admissions {
						_, _ = store.Decide(b.Context(), start, req)
					}
				}
				runtime.GC()
				done := make(chan error, 1)
				go func() { done <- chore(store) }()
				for i := 0; i == 0 || len(done) == 0; i++ {
					req.Charges[0].Bucket = key(i % 500)
					began := time.Now()
					_, _ = store.Decide(b.Context(), start, req)
					worst = max(worst, time.Since(began))
					runtime.Gosched()
				}
				if err := <-done; err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(worst.Seconds()*1000, "stall-ms")
		})
	}
}

package redis

import (
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddyx429/caddy-x429/internal/rig"
	"github.com/caddyx429/caddy-x429/limiter"
)

// connect returns a store on a new server, and a function that reports the
// server's CPU time per decision since it was called.
func connect(b *testing.B, clock func() time.Time) (limiter.Store, func() (report func(decisions int))) {
	server := rig.NewRedis(b.TempDir()).Start(b)
	client := NewClient(server.URL(), "bench", func(Event, error) {})
	client.clock = clock
	client.Open(time.Minute)
	b.Cleanup(client.Close)
	return client.Store(time.Minute, Deny), func() func(int) {
		before := server.CPUTime()
		return func(decisions int) {
			b.ReportMetric(float64((server.CPUTime()-before).Microseconds())/float64(decisions), "server-µs")
		}
	}
}

func BenchmarkAdmit(b *testing.B) {
	for _, keys := range []int64{1, 10_000} {
		b.Run(fmt.Sprint(keys, " keys"), func(b *testing.B) {
			store, measure := connect(b, nil)
			var n atomic.Int64
			defer measure()(b.N)
			b.SetParallelism(32 / runtime.GOMAXPROCS(0))
			b.RunParallel(func(pb *testing.PB) {
				for pb.Next() {
					c := limiter.Charge{Bucket: limiter.NewKey("limit").With(fmt.Sprint(n.Add(1) % keys)), Cost: 1, Rate: limiter.Rate{Count: 1e9, Window: time.Minute}}
					if d, err := store.Decide(b.Context(), time.Now(), &limiter.Request{Charges: []limiter.Charge{c}}); d.Outcome != limiter.Admitted {
						b.Error(d, err)
					}
				}
			})
		})
	}
}

// BenchmarkLine books one place and redeems another, with the line between
// them at a steady length.
func BenchmarkLine(b *testing.B) {
	for _, waiting := range []int{10, 10_000} {
		b.Run(fmt.Sprint(waiting, " waiting"), func(b *testing.B) {
			now := time.Now()
			store, measure := connect(b, func() time.Time { return now })
			limit := []limiter.Charge{{Bucket: limiter.NewKey("limit"), Cost: 1, Rate: limiter.Rate{Count: 10, Window: time.Second}, TicketTTL: 5 * time.Second, MaxWait: time.Hour}}
			line := make([]limiter.Request, waiting)
			ask := func(req *limiter.Request, want limiter.Outcome) {
				d, err := store.Decide(b.Context(), now, req)
				if req.Ticket = nil; d.Outcome != want {
					b.Fatal(d, err)
				} else if d.Reserved {
					req.Ticket = &d.Ticket
				}
			}
			for range 10 {
				now = now.Add(99 * time.Millisecond)
				ask(&limiter.Request{Charges: limit}, limiter.Admitted)
			}
			for i := range line {
				line[i] = limiter.Request{Charges: limit, Caller: limiter.NewKey(fmt.Sprint(i)), Keyed: true}
				ask(&line[i], limiter.Refused)
			}
			report := measure()
			for i := 0; b.Loop(); i++ {
				req := &line[i%waiting]
				now = req.Ticket.NotBefore
				ask(req, limiter.Admitted)
				ask(req, limiter.Refused)
			}
			report(2 * b.N)
		})
	}
}

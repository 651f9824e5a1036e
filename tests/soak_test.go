package tests

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddyx429/caddy-x429/internal/rig"
)

var soak = flag.Duration("soak", 0, "run TestSoak for this long")

// TestSoak overloads two limits with clients of every habit, over HTTP/1.1 and
// HTTP/2, and checks at the upstream that neither is ever exceeded.
func TestSoak(t *testing.T) {
	if *soak == 0 {
		t.Skip("run this with: go test ./tests -run Soak -v -soak 10m -timeout 0")
	}
	eachStore(t, func(s *server) {
		s.global += "\nservers {\n protocols h1 h2c\n}"
		s.start(site("x429 {\n limit all 100/5s {\n by everyone\n }\n limit team 60/10s {\n by {header.Team}\n }\n}"))
		ctx, cancel := context.WithTimeout(s.Context(), *soak)
		defer cancel()

		var requests, promised, broken atomic.Int64
		var wg sync.WaitGroup
		for i := range 120 {
			c := s.client(i, fmt.Sprint("Team: ", i%4))
			if i/6%2 == 0 {
				c.http = rig.HTTP2Client(i)
			}
			wg.Go(func() {
				for ; ctx.Err() == nil; time.Sleep(rand.N(2 * time.Second)) {
					last, wasPromised := visit(c, i%6)
					if requests.Add(1); wasPromised {
						promised.Add(1)
					}
					if wasPromised && last.status != 200 || last.status != 200 && last.status != 429 && last.status != 410 {
						broken.Add(1)
					}
				}
			})
		}
		time.Sleep(*soak / 5)
		before, _ := s.ResidentMiB()
		wg.Wait()
		after, _ := s.ResidentMiB()

		all, teams := s.arrivals(), map[string][]arrival{}
		for _, a := range all {
			teams[a.header.Get("Team")] = append(teams[a.header.Get("Team")], a)
		}
		tightestAll, tightestTeam := shortestSpan(all, 101), time.Hour
		for _, arrivals := range teams {
			tightestTeam = min(tightestTeam, shortestSpan(arrivals, 61))
		}
		s.Logf("%d visits, %d served, %d promised a turn, %d wronged; 101 arrivals took at least %v, and 61 of a team %v; %.0f MiB and then %.0f",
			requests.Load(), len(all), promised.Load(), broken.Load(), tightestAll, tightestTeam, before, after)

		const jitter = 100 * time.Millisecond // on the way to the upstream
		if tightestAll < 5*time.Second-jitter || tightestTeam < 10*time.Second-jitter || broken.Load() > 0 || promised.Load() == 0 {
			s.Fail()
		}
	})
}

// visit sends one request in the given habit. It returns the last answer, and
// whether that attempt had been promised its turn.
func visit(c *client, habit int) (last *answer, promised bool) {
	const blind, gone, prompt, late, dropping, hammering = 0, 1, 2, 3, 4, 5
	var key []string
	if habit == prompt || habit == late || habit == dropping {
		key = []string{clientKey("soak")}
	}
	a := c.get("/", key...)
	if a.status != http.StatusTooManyRequests || habit == gone {
		return a, false
	}
	switch habit {
	case prompt, late:
		ticket := a.due()
		time.Sleep(time.Duration(habit-prompt) * rand.N(4*time.Second))
		return c.get("/", append(key, ticket)...), a.body.Reserved
	case hammering:
		for a.status == http.StatusTooManyRequests {
			time.Sleep(20 * time.Millisecond)
			a = c.get("/")
		}
		return a, false
	}
	a.obey()
	return c.get("/", key...), habit == blind && a.body.Reserved
}

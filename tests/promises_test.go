package tests

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

const shared = "x429 {\n limit all %s {\n by everyone\n }\n %s\n}"

func clientKey(n any) string { return fmt.Sprint("X429-Client-Key: key-", n) }

// hammer has the client flood the server until the function returned is called.
func hammer(c *client) (stop func()) {
	var done atomic.Bool
	var wg sync.WaitGroup
	wg.Go(func() {
		for !done.Load() {
			c.get("/", "Who: hammer")
			time.Sleep(2 * time.Millisecond)
		}
	})
	return func() { done.Store(true); wg.Wait() }
}

func TestPromise1ALimitMeansWhatItSays(t *testing.T) {
	t.Parallel()
	t.Run("in a burst", func(t *testing.T) {
		eachStore(t, func(s *server) {
			c := s.start(site("x429 2/1h")).client(0)
			if got := together(60, func(i int) *answer { return c.get("/", clientKey(i)) }); got[200] != 2 || got[429] != 58 {
				s.Errorf("statuses: %v", got)
			}
			s.wantArrivals(2)
		})
	})
	t.Run("with tickets, some of them late", func(t *testing.T) {
		eachStore(t, func(s *server) {
			c := s.start(site("x429 3/2s")).client(0, clientKey(1))
			together(12, func(i int) *answer {
				a := c.get("/")
				if a.status == 200 {
					return a
				}
				ticket := a.due()
				time.Sleep(time.Duration(i%2) * 1500 * time.Millisecond)
				return c.get("/", ticket)
			})
			s.wantArrivals(12)
			s.wantWithinLimit(3, 2*time.Second)
		})
	})
}

func TestPromise2AReservedTicketIsAdmittedExactlyOnce(t *testing.T) {
	eachStore(t, func(s *server) {
		c := s.start(site(fmt.Sprintf(shared, "1/3s", ""))).client(0, clientKey(1))
		c.get("/").served()
		offer := c.get("/").booked()
		defer hammer(s.client(1))()

		ticket := offer.due()
		time.Sleep(500 * time.Millisecond) // the place is kept even so
		if got := together(20, func(int) *answer { return c.get("/", ticket) }); got[200] != 1 || got[410] != 19 {
			s.Errorf("statuses: %v", got)
		}
	})
}

func TestPromise3ObeyingRetryAfterIsEnough(t *testing.T) {
	eachStore(t, func(s *server) {
		needManyAddresses(s.T)
		s.start(site(fmt.Sprintf(shared, "10/2s", "")))
		got := together(40, func(i int) *answer {
			c := s.client(i)
			a := c.get("/")
			if a.status == 429 {
				a.obey()
				return c.get("/")
			}
			return a
		})
		if got[200] != 40 {
			s.Errorf("statuses after at most one retry: %v", got)
		}
		s.wantWithinLimit(10, 2*time.Second)
	})
}

func TestPromise4RefusalsCostNothing(t *testing.T) {
	t.Parallel()
	t.Run("all limits or none", func(t *testing.T) {
		eachStore(t, func(s *server) {
			c := s.start(site("x429 {\n limit wide 3/1h\n limit narrow 1/1h {\n by {path}\n }\n}")).client(0)
			c.wantStatuses("200 429 429 429 429", "/a")
			c.wantStatuses("200", "/b")
			c.wantStatuses("200", "/c")
			c.wantStatuses("429", "/d")
		})
	})
	t.Run("retrying never lengthens a wait", func(t *testing.T) {
		eachStore(t, func(s *server) {
			c := s.start(site("x429 1/30s")).client(0)
			c.get("/").served()
			first := c.get("/").booked()
			for range 50 {
				if again := c.get("/").booked(); again.presented() != first.presented() {
					s.Fatalf("offered %s and then %s", first.body.Ticket, again.body.Ticket)
				}
			}
		})
	})
	t.Run("no-shows waste nothing", func(t *testing.T) {
		eachStore(t, func(s *server) {
			needManyAddresses(s.T)
			s.start(site(fmt.Sprintf(shared, "10/s", "ticket_ttl 1s")))
			// Three times the limit, in visitors who never return. The first
			// places have expired by the time that counting starts.
			begin := time.Now().Add(3 * time.Second)
			together(8*30, func(i int) *answer {
				time.Sleep(time.Duration(i) * time.Second / 30)
				return s.client(i).get("/")
			})
			served := 0
			for _, a := range s.arrivals() {
				if a.at.After(begin) {
					served++
				}
			}
			// A plain limiter gives each slot to the first arrival after it frees.
			if plain := 48; served*10 < plain*9 {
				s.Errorf("served %d in five seconds, where a plain limiter serves about %d", served, plain)
			}
		})
	})
}

func TestPromise5NobodyStarves(t *testing.T) {
	t.Parallel()
	for name, headers := range map[string][]string{"stock hammer": nil, "hammer with a client key": {clientKey("greedy")}} {
		t.Run(name, func(t *testing.T) {
			eachStore(t, func(s *server) {
				needManyAddresses(s.T)
				s.start(site(fmt.Sprintf(shared, "5/s", "")))
				s.client(99).get("/").served()
				defer hammer(s.client(100, headers...))()
				time.Sleep(500 * time.Millisecond)

				got := together(10, func(i int) *answer {
					c := s.client(i)
					a := c.get("/")
					if a.status == 200 {
						return a
					}
					if wait := a.number("Retry-After"); wait > 14 {
						s.Errorf("the hammer made a client wait %d s", wait)
					}
					a.obey()
					return c.get("/")
				})
				if got[200] != 10 {
					s.Errorf("statuses after at most one retry: %v", got)
				}
			})
		})
	}
}

func TestPromise6LosingStateNeverAdmitsAReplay(t *testing.T) {
	eachStore(t, func(s *server) {
		config := site("x429 1/2s {\n ticket_ttl 1m\n}")
		c := s.start(config).client(0, clientKey(1))
		c.get("/").served()
		used, unused := c.get("/").booked(), c.get("/").booked()
		c.get("/", used.due()).served()

		if s.redis != nil {
			s.redis.CLI("flushall")
		} else {
			s.crash()
			s.start(config)
		}
		c.get("/", used.due()).want(410, "ticket_spent")
		c.get("/", unused.due()).want(410, "ticket_spent")
		s.wantArrivals(2)
	})
}

func TestHolderThatLeavesDuringAHoldIsNotCharged(t *testing.T) {
	t.Parallel()
	for _, body := range []string{"", "a body"} {
		t.Run(fmt.Sprintf("with %q", body), func(t *testing.T) {
			eachStore(t, func(s *server) {
				c := s.start(site("x429 1/3s {\n ticket_ttl 10s\n}")).client(0, clientKey(1))
				c.send("POST", "/", body).served()
				late, next := c.send("POST", "/", body).booked(), c.send("POST", "/", body).booked()
				next.due()
				c.send("POST", "/", body, late.presented()).served()

				ctx, cancel := context.WithTimeout(s.Context(), 500*time.Millisecond)
				defer cancel()
				if resp, err := c.http.Do(c.request("POST", "/", body, next.presented()).WithContext(ctx)); err == nil {
					resp.Body.Close()
					s.Fatalf("got %d at once, want a hold", resp.StatusCode)
				}
				time.Sleep(time.Second)
				c.send("POST", "/", body, next.presented()).served()
				s.wantArrivals(3)
				s.wantWithinLimit(1, 3*time.Second)
				if got := s.arrivals()[2].body; got != body {
					s.Errorf("the held request arrived with the body %q", got)
				}
			})
		})
	}
}

func TestClientThatDropsTicketsIsNotLockedOut(t *testing.T) {
	eachStore(t, func(s *server) {
		c := s.start(site("x429 1/2s {\n ticket_ttl 2s\n}")).client(0, clientKey(1))
		c.get("/").served()
		for range 5 {
			a := c.get("/")
			if a.status == 200 {
				return
			}
			a.obey()
		}
		s.Error("five attempts did not get it in")
	})
}

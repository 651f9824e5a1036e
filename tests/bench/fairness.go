package main

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyx429/caddy-x429/client"
	"github.com/caddyx429/caddy-x429/internal/rig"
)

func sharedLimit(perSecond int) []setup {
	return []setup{
		{name: "x429", directives: fmt.Sprintf("x429 {\n limit all %d/s {\n by everyone\n }\n}", perSecond)},
		peerSetup("everyone", perSecond, "1s"),
	}
}

// newClients returns n clients, each with an address of its own.
func newClients(n int) []*http.Client {
	clients := make([]*http.Client, n)
	for i := range clients {
		clients[i] = rig.Client(1 + i)
	}
	return clients
}

// obey runs the clients at once, doing nothing but obey Retry-After. It returns
// the attempts that each needed, which is limit+1 for one that gave up.
func obey(s *server, clients []*http.Client, limit int) ([]int, error) {
	attempts := make([]int, len(clients))
	return attempts, spreadOver(len(clients), len(clients), func(i int) error {
		for attempts[i] = 1; attempts[i] <= limit; attempts[i]++ {
			a, err := get(clients[i], s.url, nil)
			if err != nil || a.status == http.StatusOK {
				return err
			}
			wait, _ := strconv.Atoi(a.header.Get("Retry-After"))
			time.Sleep(time.Duration(wait) * time.Second)
		}
		return nil
	})
}

// A crowd is what one server made of crowdSize clients, in each round.
type crowd struct {
	attempts        []int
	requests, whole costs // per client, without and with its connection
}

const crowdSize = 1000

func (c *crowd) meet(s *server) error {
	clients, began := newClients(crowdSize), s.CPUTime()
	err := spread(crowdSize, func(i int) error {
		_, err := get(clients[i], s.url+"/connect", nil)
		return err
	})
	if err != nil {
		return err
	}
	connected := s.CPUTime()
	attempts, err := obey(s, clients, 100)
	served := s.CPUTime()
	for _, client := range clients {
		client.CloseIdleConnections()
	}
	time.Sleep(time.Second) // for the server to close them, and the window to empty

	c.attempts = append(c.attempts, attempts...)
	c.requests, c.whole = append(c.requests, micros(served-connected)/crowdSize), append(c.whole, micros(s.CPUTime()-began)/crowdSize)
	return err
}

// crowd is 1,000 clients that arrive at once at a shared 50/s.
func (b *bench) crowd() error {
	setups := sharedLimit(50)
	for i := range setups {
		setups[i].directives += "\nredir /connect /" // before any limit
	}
	servers, err := b.start(setups...)
	if err != nil {
		return err
	}
	crowds := make([]crowd, len(servers))
	for range min(b.rounds, 3) {
		// The clients come back on whole seconds, so two crowds fit side by side.
		err := spreadOver(len(servers), len(servers), func(i int) error {
			time.Sleep(time.Duration(i) * time.Second / 2)
			return crowds[i].meet(servers[i])
		})
		if err != nil {
			return err
		}
	}

	for i, s := range servers {
		c, total := &crowds[i], 0
		for _, n := range c.attempts {
			total += n
		}
		note(s.name+": mean attempts", float64(total)/float64(len(c.attempts)))
		if worst := float64(slices.Max(c.attempts)); s.peer {
			note(s.name+": most attempts", worst)
		} else {
			b.atMost(s.name+": most attempts", worst, 2)
		}
		note(s.name+": server CPU per admitted request, µs", median(c.requests))
		note(s.name+": with opening and closing its connection", median(c.whole))
	}
	if b.peer != "" {
		b.atLeast("CPU per admitted request: caddy-ratelimit / x429", crowds[1].requests.over(crowds[0].requests), 4)
		note("with the connections", crowds[1].whole.over(crowds[0].whole))
	}
	return nil
}

// hammer is 50 clients beside one that floods a shared 20/s.
func (b *bench) hammer() error {
	const clients = 50
	servers, err := b.start(sharedLimit(20)...)
	if err != nil {
		return err
	}
	for _, s := range servers {
		var stop atomic.Bool
		var flood sync.WaitGroup
		hammer := rig.Client(0)
		for range 8 {
			flood.Go(func() {
				for !stop.Load() {
					_, _ = get(hammer, s.url, nil) // a dead server fails the clients too
				}
			})
		}
		time.Sleep(1500 * time.Millisecond)
		attempts, err := obey(s, newClients(clients), 3)
		stop.Store(true)
		flood.Wait()
		if err != nil {
			return err
		}
		in := float64(len(slices.DeleteFunc(attempts, func(n int) bool { return n > 2 })))
		if what := s.name + ": clients of 50 in by their first retry"; s.peer {
			note(what, in)
		} else {
			b.atLeast(what, in, clients)
		}
	}
	return nil
}

// batch is 1,000 parallel requests from one Go client, under one API key at 50/s.
func (b *bench) batch() error {
	const requests, perSecond = 1000, 50
	servers, err := b.start(oneLimit("x429", fmt.Sprint(perSecond, "/s"), "by {header.Key}"))
	if err != nil {
		return err
	}
	var mu sync.Mutex
	most := 1
	c := &http.Client{Transport: &client.Transport{Base: rig.Client(0).Transport, OnWait: func(w client.Wait) {
		mu.Lock()
		defer mu.Unlock()
		most = max(most, w.Attempt+1)
	}}}
	began := time.Now()
	if err := spreadOver(requests, requests, func(int) error { return served(get(c, servers[0].url, http.Header{"Key": {"ann"}})) }); err != nil {
		return err
	}
	b.atMost("time / the shortest possible", time.Since(began).Seconds()/(requests/perSecond-1), 1.05)
	b.atMost("most attempts", float64(most), 2)

	r, err := b.goBench("/client", "Unthrottled", "1")
	if err == nil {
		b.atMost("time added to a request that is not throttled, µs", median(r["Unthrottled ns/op"])/1000, 2)
	}
	return err
}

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

// obedient runs n clients at once, each from its own address, that do nothing
// but obey Retry-After. It returns the attempts that each needed, which is
// limit+1 for one that gave up.
func obedient(s *server, n, limit int) ([]int, error) {
	attempts := make([]int, n)
	return attempts, spreadOver(n, n, func(i int) error {
		client := rig.Client(1 + i)
		defer client.CloseIdleConnections()
		for attempts[i] = 1; attempts[i] <= limit; attempts[i]++ {
			a, err := get(client, s.url, nil)
			if err != nil || a.status == http.StatusOK {
				return err
			}
			wait, _ := strconv.Atoi(a.header.Get("Retry-After"))
			time.Sleep(time.Duration(wait) * time.Second)
		}
		return nil
	})
}

// crowd is 1,000 clients that arrive at once at a shared 50/s.
func (b *bench) crowd() error {
	const clients = 1000
	servers, err := b.start(sharedLimit(50)...)
	if err != nil {
		return err
	}
	var cpu []float64
	for _, s := range servers {
		began, before := time.Now(), s.CPUTime()
		attempts, err := obedient(s, clients, 100)
		if err != nil {
			return err
		}
		cpu = append(cpu, micros(s.CPUTime()-before)/clients)
		total := 0
		for _, n := range attempts {
			total += n
		}
		note(s.name+": mean attempts", float64(total)/clients)
		if worst := float64(slices.Max(attempts)); s.peer {
			note(s.name+": most attempts", worst)
		} else {
			b.atMost(s.name+": most attempts", worst, 2)
		}
		note(s.name+": seconds until all are in", time.Since(began).Seconds())
		note(s.name+": server CPU per admitted request, µs", cpu[len(cpu)-1])
	}
	if b.peer != "" {
		b.atLeast("CPU per admitted request: caddy-ratelimit / x429", cpu[1]/cpu[0], 4)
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
		attempts, err := obedient(s, clients, 3)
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

package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyx429/caddy-x429/internal/rig"
)

func sharedLimit(perSecond int) []setup {
	return []setup{
		{name: "x429", directives: fmt.Sprintf("x429 {\n limit all %d/s {\n by everyone\n }\n}", perSecond)},
		peerSetup("everyone", perSecond, "1s"),
	}
}

// get returns the response with its body read.
func get(client *http.Client, url string) (status int, header http.Header, err error) {
	resp, err := client.Get(url)
	if err != nil {
		return 0, nil, err
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	return resp.StatusCode, resp.Header, err
}

// obedient runs n clients at once, each from its own address, that do nothing
// but obey Retry-After. It returns the attempts that each needed, which is
// limit+1 for one that gave up.
func obedient(s *server, n, limit int) ([]int, error) {
	attempts, errs := make([]int, n), make([]error, n)
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() {
			client := rig.Client(1 + i)
			defer client.CloseIdleConnections()
			for attempts[i] = 1; attempts[i] <= limit; attempts[i]++ {
				status, header, err := get(client, s.url)
				if errs[i] = err; err != nil || status == http.StatusOK {
					return
				}
				wait, _ := strconv.Atoi(header.Get("Retry-After"))
				time.Sleep(time.Duration(wait) * time.Second)
			}
		})
	}
	wg.Wait()
	return attempts, errors.Join(errs...)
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
		began, before := time.Now(), cpuTime(s.Process)
		attempts, err := obedient(s, clients, 100)
		if err != nil {
			return err
		}
		cpu = append(cpu, micros(cpuTime(s.Process)-before)/clients)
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
					_, _, _ = get(hammer, s.url) // a dead server fails the clients too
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

package tests

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

func TestHundredReloadsUnderLoad(t *testing.T) {
	eachStore(t, func(s *server) {
		config := site("x429 /hourly 30/1h\nx429 /quick 1/2s {\n ticket_ttl 10m\n}")
		c := s.start(config).client(0, clientKey(1))
		c.get("/quick").served()
		ticket := c.get("/quick").booked().due()

		// A reload may close a connection just as it is used, so errors are expected.
		ctx, stop := context.WithCancel(s.Context())
		var load sync.WaitGroup
		for _, request := range [][]string{{"/hourly"}, {"/quick", ticket}} {
			load.Go(func() {
				for ctx.Err() == nil {
					if resp, err := c.http.Do(c.request("GET", request[0], "", request[1:]...)); err == nil {
						resp.Body.Close()
					}
					time.Sleep(5 * time.Millisecond)
				}
			})
		}
		failing := strings.Replace(config, "30/1h", "900/1h", 1) + "http://SITE2 {\n@bad path_regexp (\nabort @bad\n}"
		for i := range 100 {
			if next := []string{config, config, failing}[i%3]; (s.post(next) == "") == (next == failing) {
				s.Fatalf("reload %d went the wrong way", i)
			}
		}
		s.client(0).eventually(429, "/hourly")
		stop()
		load.Wait()
		s.wantArrivals(2 + 30)
	})
}

// gauge returns the value of a metric without labels.
func (s *server) gauge(name string) float64 {
	_, metrics := s.adminCall("GET", "/metrics", "", "")
	value, _ := strconv.ParseFloat(regexp.MustCompile(`(?m)^` + name + ` (.*)`).FindStringSubmatch(metrics)[1], 64)
	return value
}

func TestFloodsLeaveMemoryAndGoroutinesLevel(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	s.global, s.env = "x429 {\n store memory {\n max_keys 300\n }\n}", []string{"GOMEMLIMIT=200MiB"}
	s.start(site(limit("2/2s", "by {header.User}")))
	flooder, polite := s.client(1), s.client(2, "User: polite")
	flooder.statuses(2, "/", "User: flooder")
	genuine := string(flooder.get("/", "User: flooder").limited().body.Ticket)

	wave := func(n int) (heap, goroutines float64) {
		together(4, func(worker int) (a *answer) {
			for i := range 150 {
				id := fmt.Sprint(n, "-", worker, "-", i)
				flooder.get("/", "User: "+id)
				flooder.get("/", "User: flooder", present([]byte(strings.Replace(genuine, "tkt_", id, 1))))
				if a = flooder.get("/"+id+strings.Repeat("x", 4000), "User: flooder", clientKey(id)); a.status == 429 && i%10 == 0 {
					ctx, hangUp := context.WithTimeout(t.Context(), time.Millisecond)
					if resp, err := flooder.http.Do(flooder.request("GET", "/", "", a.presented()).WithContext(ctx)); err == nil {
						resp.Body.Close()
					}
					hangUp()
				}
			}
			return a
		})
		if a := polite.get("/"); a.status != 200 {
			a.obey()
			polite.get("/").served()
		}
		flooder.http.CloseIdleConnections()
		s.adminCall("GET", "/debug/pprof/heap?gc=1", "", "")
		return s.gauge("go_memstats_heap_alloc_bytes"), s.gauge("go_goroutines")
	}
	heap, goroutines := wave(0)
	wave(1)
	if laterHeap, laterGoroutines := wave(2); laterHeap > heap+4<<20 || laterGoroutines > goroutines+20 {
		t.Errorf("the heap went from %.0f to %.0f bytes, and goroutines from %.0f to %.0f", heap, laterHeap, goroutines, laterGoroutines)
	}
}

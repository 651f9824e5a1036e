package main

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/caddyx429/caddy-x429/internal/rig"
	"github.com/caddyx429/caddy-x429/ticket"
)

// startRedis returns the global option for a new Redis.
func (b *bench) startRedis() (global string, err error) {
	redis := rig.NewRedis(b.dir)
	process, err := rig.Start(redis.Command(), rig.RedisReady)
	if err != nil {
		return "", fmt.Errorf("starting Redis (apt-get install redis-server): %w", err)
	}
	b.processes = append(b.processes, process)
	key, err := b.write("key", "ed25519:"+strings.Repeat("A", 43))
	return "x429 {\n key k " + key + "\n store redis " + redis.URL() + " {\n on_error deny\n timeout 5s\n}\n}", err
}

func withUpgrade(rate, rail string) string {
	return "x429 " + rate + " {\n upgrade now {\n price 1 USDC\n capacity 1/s\n rail " + rail + "\n}\n}"
}

const (
	mockRail = "mock {\n trust client\n}"
	x402Rail = "x402 {\n facilitator http://127.0.0.1:1\n network eip155:84532\n pay_to 0xabababababababababababababababababababab\n}"
)

// options admits through each feature that a request can meet.
func (b *bench) options() error {
	onRedis, err := b.startRedis()
	if err != nil {
		return err
	}
	plain := "x429 " + plenty
	_, err = b.compareUnder(load{script: `wrk.headers["Key"] = "ann"; wrk.headers["Plan"] = "pro"; wrk.headers["N"] = "7"; wrk.headers["Cookie"] = "id=ann"`},
		noLimiter,
		setup{name: "x429", directives: plain},
		setup{name: "with a matcher", directives: "x429 /* " + plenty},
		oneLimit("by a header, the path and a cookie", plenty, "by {header.Key} {path} {cookie.id}"),
		oneLimit("match, plan, quota and cost", plenty, "match method GET\nplan {header.Plan} {\npro 2000000000\n}\nquota {header.Quota}\ncost {header.N}"),
		oneLimit("settle and count_status", plenty, "settle X-Used\ncount_status 401"),
		oneLimit("dry_run", "1/1m", "dry_run"),
		setup{name: "concurrency", directives: plain + " {\n concurrency streams 1000\n}"},
		setup{name: "all header styles", directives: plain + " {\n headers ratelimit draft legacy\n}"},
		setup{name: "an upgrade", directives: withUpgrade(plenty, mockRail)},
		setup{name: "the edge and two nested x429", directives: "x429_edge " + plenty + "\n" + plain + "\nhandle {\n" + plain + "\n}"},
		setup{name: "on Redis", directives: plain, global: onRedis},
	)
	return err
}

// refusals floods a server with each kind of request that it turns away.
func (b *bench) refusals() error {
	onRedis, err := b.startRedis()
	if err != nil {
		return err
	}
	const once = "x429 1/1m"
	servers, err := b.start(
		setup{name: "x429", directives: once},
		setup{name: "a wait of an hour", directives: "x429 1/1h"},
		setup{name: "offering a mock upgrade", directives: withUpgrade("1/1m", mockRail)},
		setup{name: "offering an x402 upgrade", directives: withUpgrade("1/1m", x402Rail)},
		setup{name: "on Redis", directives: once, global: onRedis},
		setup{name: "the waiting page", directives: once},
		setup{name: "a ticket that is early", directives: "x429 1/1h"},
		setup{name: "the same, from before a restart", directives: "x429 1/1h"},
		setup{name: "a forged ticket", directives: "x429 1/1h"},
	)
	if err != nil {
		return err
	}
	scripts := map[*server]string{servers[5]: `wrk.headers["Accept"] = "text/html"`}
	for _, s := range servers[6:] {
		header, err := ticketFor(rig.Client(0), s.url, nil)
		if err != nil {
			return err
		}
		want := ticket.TooEarly
		switch s {
		case servers[7]:
			s.Stop(os.Interrupt)
			err = b.launch(s)
		case servers[8]:
			header, err = forge(header)
			want = ticket.InvalidSignature
		}
		if err != nil {
			return err
		}
		a, err := get(rig.Client(0), s.url, http.Header{ticket.HeaderTicket: {header}})
		if got := a.header.Get(ticket.HeaderError); got != string(want) {
			return errors.Join(fmt.Errorf("%s got %q", s.name, got), err)
		}
		scripts[s] = fmt.Sprintf(`wrk.headers[%q] = %q`, ticket.HeaderTicket, header)
	}
	_, err = b.compare(servers, func(s *server) (driver, error) { return b.wrk(load{script: scripts[s], refused: true})(s) })
	return err
}

// forge makes a ticket due now.
func forge(header string) (string, error) {
	t, err := ticket.Decode(header)
	if err != nil {
		return "", err
	}
	t.NotBefore = ticket.NewTimestamp(time.Now())
	return t.Encode(), nil
}

// large admits under big configurations, and with big requests.
func (b *bench) large() error {
	var limits, routes, limitedRoutes strings.Builder
	for i := range 16 {
		fmt.Fprintf(&limits, "limit l%d %s\n", i, plenty)
	}
	for i := range 200 {
		fmt.Fprintf(&routes, "handle /v%d/* {\n respond ok\n}\n", i)
		fmt.Fprintf(&limitedRoutes, "handle /v%d/* {\n x429 %s\n respond ok\n}\n", i, plenty)
	}
	servers, err := b.start(
		setup{name: "x429", directives: "x429 " + plenty},
		setup{name: "16 limits", directives: "x429 {\n" + limits.String() + "}"},
		setup{name: "past 200 routes, with no limiter", directives: routes.String()},
		setup{name: "past 200 routes, with an x429 in and before each", directives: "x429 " + plenty + "\n" + limitedRoutes.String()},
		setup{name: "new keys into a full store", directives: oneLimit("", "9/1h", "by {header.Key}").directives, global: "x429 {\n store memory {\n max_keys 10000\n}\n}"},
		setup{name: "a query of 4 KB, with no limiter"},
		oneLimit("by one parameter of that query", plenty, "by {query.key}"),
	)
	if err != nil {
		return err
	}
	_, err = b.compare(servers, func(s *server) (driver, error) {
		var l load
		switch s {
		case servers[4]:
			l = newKeys
		case servers[5], servers[6]:
			l.script = `wrk.path = "/?key=ann"; for i = 1, 200 do wrk.path = wrk.path .. "&field" .. i .. "=some%20text" end`
		}
		return b.wrk(l)(s)
	})
	return err
}

func (b *bench) http2() error {
	const h2c = "servers {\n protocols h1 h2c\n}"
	servers, err := b.start(setup{name: noLimiter.name, global: h2c}, setup{name: "x429", directives: "x429 " + plenty, global: h2c})
	if err != nil {
		return err
	}
	if err := b.startFloor(servers[1], nil, false); err != nil {
		return err
	}
	client := rig.HTTP2Client(0)
	c, err := b.compare(b.servers, func(s *server) (driver, error) {
		return &batches{size: 2000, send: func(int) error { return served(get(client, s.url, nil)) }}, nil
	})
	if err == nil {
		b.atMost("CPU: x429 / the same bytes", c[1].over(c[2]), 1.1)
	}
	return err
}

package main

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/caddyx429/caddy-x429/internal/rig"
)

// options admits through each feature that a request can meet.
func (b *bench) options() error {
	redis := rig.NewRedis(b.dir)
	process, err := rig.Start(redis.Command(), rig.RedisReady)
	if err != nil {
		return fmt.Errorf("starting Redis (apt-get install redis-server): %w", err)
	}
	b.processes = append(b.processes, process)
	key, err := b.write("key", "ed25519:"+strings.Repeat("A", 43))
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
		setup{name: "an upgrade", directives: plain + " {\n upgrade now {\n price 1 USDC\n capacity 1/s\n rail mock {\n trust client\n}\n}\n}"},
		setup{name: "the edge and two nested x429", directives: "x429_edge " + plenty + "\n" + plain + "\nhandle {\n" + plain + "\n}"},
		setup{name: "on Redis", directives: plain, global: "x429 {\n key k " + key + "\n store redis " + redis.URL() + " {\n on_error deny\n timeout 5s\n}\n}"},
	)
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

// admin asks for the limits of a server that holds a million keys.
func (b *bench) admin() error {
	servers, err := b.start(oneLimit("x429", "9/1h", "by {header.Key}"))
	if err != nil {
		return err
	}
	s, client := servers[0], rig.Client(0)
	fill := load{script: `
		init = function() run, n = os.time(), 0 end
		request = function() n = n + 1; return wrk.format(nil, nil, {Key = run .. "-" .. n}) end`}
	var limits struct{ Limits [1]struct{ Keys int } }
	for limits.Limits[0].Keys < 1_000_000 {
		if _, err := b.round(servers, b.wrk(fill)); err != nil {
			return err
		}
		if err := getJSON(client, "http://"+s.admin+"/x429/limits", &limits); err != nil {
			return err
		}
	}
	for path, target := range map[string]float64{"/x429/limits": 50, "/metrics": 50} {
		took, err := b.latency(func() error { return served(get(client, "http://"+s.admin+path, nil)) })
		if err != nil {
			return err
		}
		b.atMost("GET "+path+" at a million keys, ms", took, target)
	}
	return nil
}

// latency returns the median time that do takes, in milliseconds.
func (b *bench) latency(do func() error) (float64, error) {
	times := make([]float64, b.rounds)
	for i := range times {
		began := time.Now()
		if err := do(); err != nil {
			return 0, err
		}
		times[i] = micros(time.Since(began)) / 1000
	}
	return median(times), nil
}

// commands times whole runs of the program.
func (b *bench) commands() error {
	servers, err := b.start(setup{name: "x429", directives: "x429 " + plenty + "\nx429 /once 1/1h"})
	if err != nil {
		return err
	}
	s := servers[0]
	ticket, err := ticketFor(http.DefaultClient, s.url+"/once", nil)
	if err != nil {
		return err
	}

	var plain, limited, spec strings.Builder
	for i := range 1000 {
		fmt.Fprintf(&plain, "http://site%d.test {\n\trespond ok\n}\n", i)
		fmt.Fprintf(&limited, "http://site%d.test {\n\tx429 100/1m\n\trespond ok\n}\n", i)
	}
	spec.WriteString("openapi: 3.1.0\ninfo: {title: Big, version: '1'}\npaths:\n")
	for i := 0; spec.Len() < 5<<20; i++ {
		fmt.Fprintf(&spec, "  /things%d/{id}:\n    get:\n      summary: One thing # %[1]d\n      description: %s\n      responses:\n        '200':\n          description: It\n", i, strings.Repeat("word ", 40))
	}
	files := map[string]string{"Caddyfile.plain": plain.String(), "Caddyfile.limited": limited.String(), "Caddyfile": ":80 {\n\tx429 /things1* 100/1m\n\tx429 900/1h\n}\n", "spec.yaml": spec.String()}
	for name, content := range files {
		if _, err := b.write(name, content); err != nil {
			return err
		}
	}

	program, _ := os.Executable()
	for _, c := range [][2]string{
		{"caddy version, for comparison", "version"},
		{"keygen", "x429 keygen"},
		{"get", "x429 get " + s.url},
		{"inspect", "x429 inspect " + ticket},
		{"status", "x429 status --address " + s.admin},
		{"reset", "x429 reset default_2 127.0.0.1 --address " + s.admin},
		{"openapi", "x429 openapi"},
		{"openapi, merging 5 MB of YAML", "x429 openapi --merge spec.yaml"},
		{"validating 1,000 sites with no limiter", "validate --config Caddyfile.plain"},
		{"validating 1,000 sites with x429", "validate --config Caddyfile.limited"},
		{"openapi for those 1,000 sites", "x429 openapi --config Caddyfile.limited"},
	} {
		took, err := b.latency(func() error {
			cmd := exec.Command(program, strings.Fields(c[1])...)
			cmd.Dir, cmd.Env = b.dir, append(os.Environ(), asCaddy+"=1", "XDG_DATA_HOME="+b.dir)
			return cmd.Run()
		})
		if err != nil {
			return fmt.Errorf("%s: %w", c[0], err)
		}
		note(c[0]+", ms", took)
	}
	return nil
}

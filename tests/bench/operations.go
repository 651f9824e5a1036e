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

// newKeys is a load whose every request has a key of its own.
var newKeys = load{script: `
	init = function() run, n = os.time(), 0 end
	request = function() n = n + 1; return wrk.format(nil, nil, {Key = run .. "-" .. n}) end`}

// admin asks for the limits of a server that holds a million keys, and restarts it.
func (b *bench) admin() error {
	servers, err := b.start(oneLimit("x429", "9/1h", "by {header.Key}"))
	if err != nil {
		return err
	}
	s, client := servers[0], rig.Client(0)
	var limits struct{ Limits [1]struct{ Keys int } }
	for limits.Limits[0].Keys < 1_000_000 {
		if _, err := b.round(servers, b.wrk(newKeys)); err != nil {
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

	began := time.Now()
	s.Stop(os.Interrupt)
	note("stopping, and saving them, ms", micros(time.Since(began))/1000)
	began = time.Now()
	if err := b.launch(s); err != nil {
		return err
	}
	note("starting, and loading them, ms", micros(time.Since(began))/1000)
	if err := getJSON(client, "http://"+s.admin+"/x429/limits", &limits); err != nil {
		return err
	}
	if keys := limits.Limits[0].Keys; keys < 1_000_000 {
		return fmt.Errorf("only %d keys came back", keys)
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

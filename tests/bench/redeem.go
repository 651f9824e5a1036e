package main

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/caddyx429/caddy-x429/internal/rig"
)

// ticketsPerRound keeps wrk busy for most of a round.
const ticketsPerRound = 20_000

// sendOnce makes wrk send each line of a file, a key and perhaps a ticket.
const sendOnce = `
	init = function()
		requests, n = {}, 0
		for line in io.lines(%q) do
			local key, ticket = line:match("(%%S+) (%%S*)")
			local headers = {Key = key, ["X429-Client-Key"] = "bench", [%q] = ticket ~= "" and ticket or nil}
			table.insert(requests, wrk.format(nil, nil, headers))
		end
	end
	request = function()
		n = n + 1
		if n == #requests - 100 then wrk.thread:stop() end
		return requests[n]
	end`

// redeem compares redemptions with plain admissions, where a key has many tickets
// and where it has one. All servers issue the tickets, so all have the same
// state to look after.
func (b *bench) redeem() error {
	for _, perKey := range []int{100, 1} {
		config := fmt.Sprintf("x429 {\n limit api %d/1s {\n by {header.Key}\n }\n ticket_ttl 20s\n}", perKey)
		servers, err := b.start(setup{name: "admitting", directives: config}, setup{name: "redeeming", directives: config},
			setup{name: "admitting, with an unread ticket", directives: config})
		if err != nil {
			return err
		}
		round := 0
		c, err := b.compare(servers, func(s *server) (driver, error) {
			round++
			keys := ticketsPerRound / perKey
			tickets, err := collectTickets(s, fmt.Sprint(round), keys, perKey)
			if err != nil {
				return nil, err
			}
			prefix, header := "new", "X429-Unread"
			if s == servers[1] {
				prefix, header = "", "X429-Ticket"
			}
			var lines strings.Builder
			for i, ticket := range tickets {
				if s == servers[0] {
					ticket = ""
				}
				fmt.Fprintf(&lines, "%s%d-%d %s\n", prefix, round, i%keys, ticket)
			}
			path, err := b.write(s.name, lines.String())
			if err != nil {
				return nil, err
			}
			time.Sleep(time.Second)
			return b.wrk(load{script: fmt.Sprintf(sendOnce, path, header)})(s)
		})
		if err != nil {
			return err
		}
		b.atMost(fmt.Sprintf("redeeming - admitting, with %d a key, µs", perKey), c[1].minus(c[0]), 6)
		note("of which, to receive the ticket", c[2].minus(c[0]))
		b.stopProcesses()
	}
	return nil
}

// collectTickets returns tickets of which the i'th is for the key prefix-(i%keys).
func collectTickets(s *server, prefix string, keys, perKey int) ([]string, error) {
	client, tickets := rig.Client(0), make([]string, keys*perKey)
	defer client.CloseIdleConnections()
	return tickets, spread(keys, func(key int) (err error) {
		header := http.Header{"Key": {fmt.Sprint(prefix, "-", key)}, "X429-Client-Key": {"bench"}}
		for i := key; i < len(tickets) && err == nil; i += keys {
			tickets[i], err = ticketFor(client, s.url, header)
		}
		return err
	})
}

// ticketFor asks until it is refused, and returns the ticket as a header value.
func ticketFor(client *http.Client, url string, header http.Header) (string, error) {
	for {
		a, err := get(client, url, header)
		if err != nil {
			return "", err
		}
		if a.status != http.StatusOK {
			var offer struct{ Ticket json.RawMessage }
			err := json.Unmarshal(a.body, &offer)
			return base64.RawURLEncoding.EncodeToString(offer.Ticket), err
		}
	}
}

package main

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/caddyx429/caddy-x429/internal/rig"
)

// x402 times paid requests against a facilitator that agrees at once, less what
// a plain admission and two calls to that facilitator take.
func (b *bench) x402() error {
	facilitator := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		_, _ = io.WriteString(w, `{"isValid": true, "success": true, "transaction": "0x1", "network": "eip155:84532"}`)
	}))
	defer facilitator.Close()
	payee := "0x" + strings.Repeat("ab", 20)
	servers, err := b.start(setup{name: "x429", directives: `x429 /free ` + plenty + `
		x429 /paid 1/1h {
			upgrade now {
				price 0.004 USDC
				capacity ` + plenty + `
				wait 0s
				rail x402 {
					facilitator ` + facilitator.URL + `
					network eip155:84532
					pay_to ` + payee + `
				}
			}
		}`})
	if err != nil {
		return err
	}

	client, url := rig.Client(0), servers[0].url
	added := make([]float64, 100*b.rounds)
	for i := range added {
		ticket, err := ticketFor(client, url+"/paid", nil)
		if err != nil {
			return err
		}
		payment := base64.StdEncoding.EncodeToString(fmt.Appendf(nil, `{"x402Version": 2,
			"accepted": {"scheme": "exact", "network": "eip155:84532", "asset": "0x036CbD53842c5426634e7929541eC2318f3dCF7e"},
			"payload": {"signature": "0x%0130d", "authorization":
				{"from": %q, "to": %[2]q, "value": "4000", "validAfter": "0", "validBefore": "9999999999", "nonce": "0x%064[1]d"}}}`, i, payee))

		began := time.Now()
		if err := served(get(client, url+"/paid", http.Header{"X429-Ticket": {ticket}, "Payment-Signature": {payment}})); err != nil {
			return err
		}
		paid := time.Since(began)
		for _, url := range []string{url + "/free", facilitator.URL, facilitator.URL} {
			if err := served(get(client, url, nil)); err != nil {
				return err
			}
		}
		added[i] = micros(paid-(time.Since(began)-paid)) / 1000
	}
	b.atMost("time that the rail adds, ms", median(added), 1)
	return nil
}

package tests

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	x429client "github.com/caddyx429/caddy-x429/client"
	"github.com/caddyx429/caddy-x429/internal/rig"
	"github.com/caddyx429/caddy-x429/payment"
)

func node(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	_, err := os.Stat("node/node_modules")
	rig.Need(t, err == nil, "Node.js and its packages; install them with: npm ci --prefix tests/node")
	cmd := exec.Command(rig.NeedProgram(t, "node", "nodejs"), args...)
	cmd.Dir = "node"
	return cmd
}

// A shop is a server that sells on the x402 rail, with node/x402.js for payer
// and facilitator.
type shop struct {
	*server
	peer    *rig.Process
	peerURL string
	buyer   *client
}

type chainState struct {
	Verifies, Settles, Transfers int
	Authorization                string
}

func openShop(s *server, capacity string) *shop {
	address := rig.FreeAddress()
	_, port, _ := net.SplitHostPort(address)
	peer, err := rig.Start(node(s.T, "x402.js", port), "listening")
	if err != nil {
		s.Fatal(err)
	}
	s.Cleanup(func() { peer.Stop(os.Kill) })

	s.env = append(s.env, "FACILITATOR_TOKEN=sesame")
	s.start(site(selling("limit api 1/50s\n max_wait 1h", "capacity "+capacity, "wait 0s",
		"rail x402 {", "facilitator http://"+address, `header Authorization "Bearer {env.FACILITATOR_TOKEN}"`,
		"network eip155:84532", "pay_to 0x"+strings.Repeat("ab", 20), "timeout 3s", "}")))
	s.get("/").served()
	return &shop{s, peer, "http://" + address, s.client(0, clientKey(1))}
}

func (s *shop) call(path string, body []byte, into any) {
	s.Helper()
	resp, err := http.Post(s.peerURL+path, "application/json", bytes.NewReader(body))
	if err != nil {
		s.Fatal(err)
	}
	defer resp.Body.Close()
	if raw, _ := io.ReadAll(resp.Body); json.Unmarshal(raw, into) != nil {
		s.Fatalf("%s: %s", path, raw)
	}
}

// fault makes the facilitator misbehave, or for "" behave, and returns its state.
func (s *shop) fault(fault string) (state chainState) {
	s.call("/state", fmt.Appendf(nil, `{"fault": %q}`, fault), &state)
	return state
}

func (s *shop) wantTransfers(n int) {
	s.Helper()
	if got := s.fault("").Transfers; got != n {
		s.Errorf("the payer was charged %d times, want %d", got, n)
	}
}

// order returns the headers for a new ticket, and for a payment for it.
func (s *shop) order() (ticket, payment string) {
	s.Helper()
	offer := s.buyer.get("/").booked().wantUpgrades(1)
	s.call("/sign", offer.body.Upgrades[0].X402, &payment)
	return offer.presented(), "Payment-Signature: " + payment
}

func editPayment(header string, edit func(string) string) string {
	raw, _ := base64.StdEncoding.DecodeString(strings.Fields(header)[1])
	return "Payment-Signature: " + base64.StdEncoding.EncodeToString([]byte(edit(string(raw))))
}

func TestStockX402ClientPays(t *testing.T) {
	t.Parallel()
	s := openShop(newServer(t), "9/1h")
	offer := s.get("/").booked()
	quote := s.get("/", offer.presented(), "X429-Upgrade: immediate").want(402, "payment_required")
	if terms, _ := base64.StdEncoding.DecodeString(quote.header.Get("Payment-Required")); !bytes.Equal(terms, offer.body.Upgrades[0].X402) {
		t.Errorf("the 402 asks for %s, and the offer for %s", terms, offer.body.Upgrades[0].X402)
	}

	var got struct {
		Status  int
		Body    string
		Receipt struct {
			Success     bool
			Transaction string
		}
	}
	s.call("/fetch", fmt.Appendf(nil, `{"url": "http://%s/", "headers": {"X429-Upgrade": "immediate", "X429-Ticket": %q}}`,
		s.address, strings.Fields(offer.presented())[1]), &got)
	if got.Status != 200 || got.Body != "served" || !got.Receipt.Success || len(got.Receipt.Transaction) != 66 {
		t.Fatalf("got %+v", got)
	}
	s.awaitLog(`"transaction":"` + got.Receipt.Transaction)
	if state := s.fault(""); state.Authorization != "Bearer sesame" || strings.Contains(s.Output(), "sesame") || s.arrivals()[1].header["Payment-Signature"] != nil {
		t.Errorf("the facilitator saw %+v, and the upstream %v", state, s.arrivals()[1].header)
	}
}

func TestGoClientPaysWithAWallet(t *testing.T) {
	t.Parallel()
	s := openShop(newServer(t), "9/1h")
	wallet := x429client.X402Payer{Sign: func(_ context.Context, terms json.RawMessage) (signature string, _ error) {
		s.call("/sign", terms, &signature)
		return signature, nil
	}}
	price := payment.MustAmount("0.004")
	policy := &x429client.Policy{Payers: []x429client.Payer{wallet}, Asset: "USDC", MaxPerRequest: price, Budget: price}
	c := s.client(0)
	c.http.Transport = &x429client.Transport{Pay: policy}
	if a := c.get("/").served(); a.header.Get("Payment-Response") == "" || policy.Spent().Cmp(price) != 0 {
		t.Errorf("spent %s for %v", policy.Spent(), a.header)
	}
}

func TestOnePaymentAdmitsOneRequest(t *testing.T) {
	eachStore(t, func(server *server) {
		s := openShop(server, "9/1h")
		_, payment := s.order()
		shouted := editPayment(payment, func(text string) string {
			return regexp.MustCompile(`"nonce":"0x\w+`).ReplaceAllStringFunc(text, func(m string) string { return m[:11] + strings.ToUpper(m[11:]) })
		})
		tickets := make([]string, 8)
		for i := range tickets {
			tickets[i], _ = s.order()
		}
		got := together(len(tickets), func(i int) *answer { return s.buyer.get("/", tickets[i], []string{payment, shouted}[i%2]) })
		if got[200] != 1 || got[402] != 7 {
			s.Errorf("statuses: %v", got)
		}
		s.wantTransfers(1)
	})
}

func TestNobodyPaysForARefusal(t *testing.T) {
	eachStore(t, func(server *server) {
		s := openShop(server, "1/1h")
		first, firstPayment := s.order()
		second, secondPayment := s.order()
		s.buyer.get("/other", first, firstPayment).want(403, "ticket_wrong_resource")

		// A settlement that fails gives back the capacity and the ticket.
		s.fault("revert")
		if a := s.buyer.get("/", first, firstPayment).want(402, "payment_invalid"); a.header.Get("Payment-Response") == "" {
			s.Errorf("a failed settlement has the headers %v", a.header)
		}
		s.wantTransfers(0)
		s.buyer.get("/", first, firstPayment).served()

		before := s.fault("")
		s.buyer.get("/", first, secondPayment).want(410, "ticket_spent")
		s.buyer.get("/", second, secondPayment).want(429, "upgrade_sold_out")
		s.buyer.get("/", second, "X429-Upgrade: immediate").want(429, "upgrade_sold_out")
		if after := s.fault(""); after != before || after.Transfers != 1 {
			s.Errorf("refusals took the facilitator from %+v to %+v", before, after)
		}
	})
}

func TestPaymentOfUnknownOutcomeIsAdmittedOnceItProvesSettled(t *testing.T) {
	eachStore(t, func(server *server) {
		s := openShop(server, "3/1h")
		for i, fault := range []string{"slow", "pending", "lost"} {
			ticket, payment := s.order()
			other, _ := s.order()
			s.fault(fault)
			s.buyer.get("/", ticket, payment).want(503, "unavailable").wantHeaders("Retry-After: 1")
			if !s.buyer.get("/", ticket).want(429, "ticket_too_early").body.Reserved {
				s.Errorf("%s: the free ticket lost its place", fault)
			}
			s.fault("")
			s.buyer.get("/", ticket, payment).served()
			if a := s.buyer.get("/", other, payment); a.status != 402 {
				s.Errorf("%s: sending the payment once more got %d", fault, a.status)
			}
			s.wantTransfers(i + 1)
		}
	})
}

func TestInvalidPaymentsHoldNothingAndFloodNobody(t *testing.T) {
	eachStore(t, func(server *server) {
		s := openShop(server, "1/1h")
		ticket, payment := s.order()
		forged := func(i int) string {
			return editPayment(payment, func(text string) string {
				return regexp.MustCompile(`"nonce":"0x\w{4}`).ReplaceAllString(text, fmt.Sprintf(`"nonce":"0x%04d`, i))
			})
		}
		for _, bad := range []string{"Payment-Signature: ???", editPayment(payment, strings.NewReplacer(`"value":"4000"`, `"value":"1"`).Replace)} {
			if a := s.buyer.get("/", ticket, bad).want(402, "payment_invalid"); a.header.Get("Payment-Required") == "" || s.fault("").Verifies > 0 {
				s.Errorf("got %v", a.header)
			}
		}

		cheat := s.client(1, clientKey(2))
		cheat.get("/").served()
		for i := range 10 {
			its := cheat.get("/").presented()
			if got := together(10, func(j int) *answer { return cheat.get("/", its, forged(10*i+j)) }); got[402] != 10 {
				s.Errorf("statuses: %v", got)
			}
		}
		if state := s.fault(""); state.Verifies > 30 || state.Settles > 0 {
			s.Errorf("100 forged payments took the facilitator to %+v", state)
		}
		s.buyer.get("/", ticket, payment).served()
	})
}

func TestSlowOrDeadFacilitatorLeavesTheFreeTicketGood(t *testing.T) {
	t.Parallel()
	s := openShop(newServer(t), "9/1h")
	ticket, payment := s.order()
	s.fault("stalled")
	s.buyer.get("/", ticket, payment).want(503, "unavailable")
	s.peer.Stop(os.Kill)
	for range 10 {
		s.buyer.get("/", ticket, payment).want(503, "unavailable")
	}
	if a := s.buyer.get("/", ticket).want(429, "ticket_too_early"); !a.body.Reserved || strings.Count(s.Output(), "cannot verify") != 1 {
		t.Errorf("got %s", a.raw)
	}
}

func TestRealParserReadsEveryHeaderStyle(t *testing.T) {
	var directives string
	styles := []string{"ratelimit", "draft", "legacy"}
	for _, style := range styles {
		directives += fmt.Sprintf("x429 /%s 2/10m {\n headers %[1]s\n}\n", style)
	}
	s := serve(t, directives)
	for _, style := range styles {
		url := "http://" + s.address + "/" + style
		if out, err := node(t, "headers.js", url, url, url).CombinedOutput(); string(out) != "200 2 1 10m\n200 2 0 10m\n429 2 0 10m\n" {
			t.Errorf("%s: %s%v", style, out, err)
		}
	}
}

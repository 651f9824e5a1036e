package cli

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/signal"
	"syscall"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/spf13/cobra"

	"github.com/caddyx429/caddy-x429/limiter"
	"github.com/caddyx429/caddy-x429/payment"
	"github.com/caddyx429/caddy-x429/ticket"
)

const mockKeyVariable = "X429_MOCK_KEY"

const mockCaddyfile = `{
	admin off
	persist_config off
	auto_https off
	grace_period 1s
	log {
		level ERROR
	}
	x429 {
		key mock {env.` + mockKeyVariable + `}
		store memory {
			state_file off
		}
	}
}
http://:%s {
	bind %q
	%s
	header Content-Type application/json
	respond "{\"ok\":true}"
	log {
		format console
	}
}
`

const mockUpgrade = ` {
	upgrade immediate {
		price %s USDC
		capacity 1000/1m
		rail mock {
			trust client
		}
	}
}`

type mock struct {
	listen, rate, price string
	plain               bool
}

func mockCommand() *cobra.Command {
	var m mock
	cmd := &cobra.Command{
		Use:   "mock",
		Short: "Runs a throttling server, for testing a client's backoff",
		Long: `Answers every request with 200 and {"ok":true}, up to a rate per client address,
and logs each attempt. It needs no config, and starts afresh each time.`,
		Example: "  caddy x429 mock --rate 2/10s",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return m.run(cmd) },
	}
	f := cmd.Flags()
	f.StringVar(&m.listen, "listen", "127.0.0.1:8429", "the `address` to listen on")
	f.StringVar(&m.rate, "rate", "3/10s", "the limit")
	f.StringVar(&m.price, "price", "", "sell an earlier turn for this `amount` of mock USDC")
	f.BoolVar(&m.plain, "plain", false, "refuse with Retry-After but no ticket, as other limiters do")
	cmd.MarkFlagsMutuallyExclusive("plain", "price")
	return cmd
}

func (m *mock) run(cmd *cobra.Command) error {
	rate, err := limiter.ParseRate(m.rate)
	if err != nil {
		return fmt.Errorf("--rate: %w", err)
	}
	directive := "x429 " + rate.String()
	if m.plain {
		directive = "x429_edge " + rate.String()
	} else if m.price != "" {
		price, err := payment.ParseAmount(m.price)
		if err != nil {
			return fmt.Errorf("--price: %w", err)
		}
		directive += fmt.Sprintf(mockUpgrade, price)
	}

	// Caddy would share the port with another Caddy, and split the traffic.
	listener, err := net.Listen("tcp", m.listen)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	address := listener.Addr().String()
	host, port, _ := net.SplitHostPort(address)
	listener.Close()

	key, err := ticket.GenerateKeyFile()
	if err != nil {
		return err
	}
	if err := os.Setenv(mockKeyVariable, string(key)); err != nil {
		return err
	}
	config, _, err := caddyconfig.GetAdapter("caddyfile").Adapt(fmt.Appendf(nil, mockCaddyfile, port, host, directive), nil)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := caddy.Load(config, true); err != nil {
		return err
	}
	cmd.PrintErrf("Serving http://%s at %s. Stop with Ctrl-C.\n", address, rate)
	<-ctx.Done()
	return caddy.Stop()
}

package cli

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/caddyx429/caddy-x429/client"
	"github.com/caddyx429/caddy-x429/payment"
	"github.com/caddyx429/caddy-x429/ticket"
)

type get struct {
	method, user, output      string
	headers, data             []string
	include, silent, location bool
	maxTime                   float64
	attempts                  int

	keyFile, pay, asset string
	minWait             time.Duration
}

func getCommand() *cobra.Command {
	var g get
	cmd := &cobra.Command{
		Use:   "get <url>",
		Short: "Fetches a URL, taking its turn at rate limits",
		Long: `Fetches a URL. If it is throttled, it verifies the ticket, waits and redeems it;
at other servers it obeys Retry-After. The body goes to stdout, and all else to
stderr. The exit status is 1 if it gives up or the final status is 400 or more.`,
		Example: "  caddy x429 get localhost:8429\n  caddy x429 get --pay 0.01 -d @prompt.json https://api.example.com/v1/infer",
		Args:    cobra.ExactArgs(1),
		RunE:    func(cmd *cobra.Command, args []string) error { return g.run(cmd, args[0]) },
	}
	f := cmd.Flags()
	f.StringVarP(&g.method, "request", "X", "", "the `method`; GET by default, or POST with --data")
	f.StringArrayVarP(&g.headers, "header", "H", nil, "a header, as `'Name: value'`")
	f.StringArrayVarP(&g.data, "data", "d", nil, "the `body`: text, @file, or @- for stdin; several are joined with &")
	f.StringVarP(&g.user, "user", "u", "", "`user:password` for basic authentication")
	f.StringVarP(&g.output, "output", "o", "", "write the body to this `file`")
	f.BoolVarP(&g.include, "include", "i", false, "show the status and headers, on stderr")
	f.BoolVarP(&g.silent, "silent", "s", false, "say nothing of waits")
	f.BoolVarP(&g.location, "location", "L", false, "follow redirects")
	f.Float64VarP(&g.maxTime, "max-time", "m", 0, "give up after this many `seconds`, or at once if a wait would pass them")
	f.IntVar(&g.attempts, "attempts", 8, "the most times to send the request")
	f.StringVar(&g.keyFile, "key", "", "a key `file` for the client key and receipts; a new key by default")
	f.StringVar(&g.pay, "pay", "", "pay up to this `amount` on the mock rail to go sooner")
	f.StringVar(&g.asset, "asset", "USDC", "the asset to pay in")
	f.DurationVar(&g.minWait, "min-wait", 0, "pay only to skip a wait of at least this long")
	return cmd
}

func (g *get) run(cmd *cobra.Command, url string) error {
	ctx := context.Background()
	if g.maxTime > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(g.maxTime*float64(time.Second)))
		defer cancel()
	}
	req, err := g.request(ctx, url)
	if err != nil {
		return err
	}
	transport, err := g.transport()
	if err != nil {
		return err
	}
	httpClient := &http.Client{Transport: transport}
	if !g.location {
		httpClient.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	}

	resp, err := httpClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if p := transport.Pay; p != nil && !p.Spent().IsZero() && !g.silent {
		cmd.PrintErrf("Paid %s %s.\n", p.Spent(), p.Asset)
	}
	if g.include {
		cmd.PrintErrln(resp.Proto, resp.Status)
		_ = resp.Header.Write(cmd.ErrOrStderr())
		cmd.PrintErrln()
	}
	if err := g.save(resp.Body); err != nil {
		return err
	}
	if resp.StatusCode >= http.StatusBadRequest {
		return fmt.Errorf("the server answered %d %s", resp.StatusCode, http.StatusText(resp.StatusCode))
	}
	return nil
}

func (g *get) request(ctx context.Context, url string) (*http.Request, error) {
	if !strings.Contains(url, "://") {
		url = "http://" + url
	}
	method, parts := http.MethodGet, slices.Clone(g.data)
	for i, part := range parts {
		method = http.MethodPost
		if path, ok := strings.CutPrefix(part, "@"); ok {
			content, err := readInput(path)
			if err != nil {
				return nil, err
			}
			parts[i] = string(content)
		}
	}
	req, err := http.NewRequestWithContext(ctx, cmp.Or(g.method, method), url, strings.NewReader(strings.Join(parts, "&")))
	if err != nil {
		return nil, err
	}
	for _, line := range g.headers {
		name, value, ok := strings.Cut(line, ":")
		switch value = strings.TrimSpace(value); {
		case !ok:
			return nil, errors.New("write a header as -H 'Name: value'")
		case strings.EqualFold(name, "Host"):
			req.Host = value
		default:
			req.Header.Add(name, value)
		}
	}
	if g.data != nil && req.Header.Get("Content-Type") == "" {
		req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	if user, password, _ := strings.Cut(g.user, ":"); g.user != "" {
		req.SetBasicAuth(user, password)
	}
	return req, nil
}

func (g *get) transport() (t *client.Transport, err error) {
	t = &client.Transport{MaxAttempts: max(g.attempts, 1)}
	if !g.silent {
		t.OnWait = showWait
	}
	if g.keyFile != "" {
		if t.Key, err = readKey(g.keyFile); err != nil {
			return nil, err
		}
	}
	if g.pay != "" {
		most, err := payment.ParseAmount(g.pay)
		if err != nil {
			return nil, fmt.Errorf("--pay: %w", err)
		}
		t.Pay = &client.Policy{Payers: []client.Payer{client.MockPayer{}}, Asset: g.asset, MaxPerRequest: most, Budget: most, MinWait: g.minWait}
	}
	return t, nil
}

func (g *get) save(body io.Reader) (err error) {
	if g.output == "" || g.output == "-" {
		_, err = io.Copy(os.Stdout, body)
		return err
	}
	f, err := os.Create(g.output)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, body)
	return errors.Join(err, f.Close())
}

// showWait prints one line or, on a terminal, counts the wait down.
func showWait(w client.Wait) {
	what := "Throttled; retrying"
	if w.Price != nil {
		what = fmt.Sprintf("Throttled; paying %s %s to go", w.Price.Amount, w.Price.Asset)
	} else if w.Reserved {
		what = "Throttled; your turn is reserved"
	}
	if !term.IsTerminal(int(os.Stderr.Fd())) {
		fmt.Fprintf(os.Stderr, "%s in %.1f s.\n", what, w.Duration.Seconds())
		return
	}
	const clearLine = "\r\x1b[K"
	for end := time.Now().Add(w.Duration); time.Until(end) > 0; time.Sleep(min(time.Until(end), time.Second/10)) {
		fmt.Fprintf(os.Stderr, "%s%s in %.1f s", clearLine, what, time.Until(end).Seconds())
	}
	fmt.Fprint(os.Stderr, clearLine)
}

func readKey(path string) (ed25519.PrivateKey, error) {
	file, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	key, err := ticket.ParsePrivateKey(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return key, nil
}

// readInput reads a file, or stdin for "-".
func readInput(path string) ([]byte, error) {
	if path == "-" {
		return io.ReadAll(os.Stdin)
	}
	return os.ReadFile(path)
}

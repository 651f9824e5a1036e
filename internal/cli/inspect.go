package cli

import (
	"bytes"
	"cmp"
	"context"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/caddyx429/caddy-x429/discovery"
	"github.com/caddyx429/caddy-x429/ticket"
)

type inspect struct{ url, publicKey, method, clientKey string }

func inspectCommand() *cobra.Command {
	var in inspect
	cmd := &cobra.Command{
		Use:   "inspect [<ticket or file>]",
		Short: "Decodes and verifies a ticket",
		Long: `Shows a ticket and says what is wrong with it, if anything. It takes the value of
X429-Ticket, a ticket's JSON or a whole 429 body, as the argument, in a file or on
stdin. It verifies against the discovery document at --url, or else at the ticket's
own issuer. The exit status is 1 unless the ticket is good, now or later. Only the
server knows whether it has been used.`,
		Example: "  curl -s localhost:8429 | caddy x429 inspect",
		Args:    cobra.MaximumNArgs(1),
		RunE:    func(cmd *cobra.Command, args []string) error { return in.run(cmd, append(args, "-")[0]) },
	}
	f := cmd.Flags()
	f.StringVar(&in.url, "url", "", "the server's `URL`; if it has a path, the ticket must be for that")
	f.StringVar(&in.publicKey, "public-key", "", "verify with this `ed25519:key`, and fetch nothing")
	f.StringVarP(&in.method, "request", "X", "", "the `method` that the ticket must be for")
	f.StringVar(&in.clientKey, "client-key", "", "the client `key` that the ticket must be bound to")
	return cmd
}

func (in *inspect) run(cmd *cobra.Command, arg string) error {
	input := []byte(arg)
	if _, err := os.Stat(arg); err == nil || arg == "-" || strings.ContainsAny(arg, "./") && !strings.Contains(arg, "{") {
		if input, err = readInput(arg); err != nil {
			return err
		}
	}
	t, err := readTicket(input)
	if rejection, ok := errors.AsType[*ticket.Rejection](err); ok {
		return errors.New(rejection.Message)
	} else if err != nil {
		return err
	}

	// A ticket is anyone's text, so it is quoted before it reaches a terminal.
	table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	for _, row := range [][2]string{
		{"id", t.ID}, {"issuer", t.Issuer}, {"kid", t.KeyID}, {"resource", t.Resource}, {"class", t.Class},
		{"bound to", t.Bind.Type + " " + t.Bind.Value}, {"not before", string(t.NotBefore)}, {"not after", string(t.NotAfter)},
	} {
		fmt.Fprintf(table, "%s\t%q\n", row[0], row[1])
	}
	fmt.Fprintln(table)
	if faults := in.faults(t, time.Now()); len(faults) > 0 {
		fmt.Fprintln(table, strings.Join(faults, "\n"))
		return errors.Join(table.Flush(), errors.New("the ticket is no good"))
	}
	if wait := time.Until(t.NotBefore.Time()); wait > 0 {
		fmt.Fprintf(table, "The signature is valid. It is too early: the ticket is due in %v.\n", wait.Round(time.Second/10))
	} else {
		fmt.Fprintf(table, "The signature is valid. The ticket is due, and good for %v more.\n", time.Until(t.NotAfter.Time()).Round(time.Second/10))
	}
	return table.Flush()
}

// readTicket takes a ticket in any form in which people come across one.
func readTicket(input []byte) (*ticket.Ticket, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), input)
	if err != nil {
		return nil, err
	}
	start := bytes.IndexByte(text, '{') // past the headers that curl -i prints
	if start < 0 {
		value := text[bytes.LastIndexByte(text, ':')+1:]
		return ticket.Decode(strings.Join(strings.Fields(string(value)), ""))
	}
	var offer struct {
		Ticket json.RawMessage
		Error  *struct{ Code string }
	}
	if text = text[start:]; json.Unmarshal(text, &offer) == nil && offer.Ticket != nil {
		text = offer.Ticket
	} else if offer.Error != nil {
		return nil, fmt.Errorf("this is a refusal without a ticket, with the code %q", offer.Error.Code)
	}
	return ticket.Decode(base64.RawURLEncoding.EncodeToString(text))
}

// faults returns a sentence for each thing that is wrong with t.
func (in *inspect) faults(t *ticket.Ticket, now time.Time) (faults []string) {
	fault := func(format string, args ...any) { faults = append(faults, fmt.Sprintf(format, args...)) }

	url := cmp.Or(in.url, t.Issuer)
	if !strings.Contains(url, "://") {
		url = "http://" + url
	}
	req, urlErr := http.NewRequest(http.MethodGet, url, nil)

	var key ed25519.PublicKey
	if in.publicKey != "" {
		if key, _ = ticket.ParsePublicKey(in.publicKey); key == nil {
			fault("The signature was not checked: --public-key must be ed25519: and 32 bytes in base64url.")
		}
	} else if doc, err := fetch(req, urlErr); err != nil {
		fault("The signature was not checked, for lack of the discovery document: %q. Give --url or --public-key.", err)
	} else if key = doc.PublicKey(t.KeyID); key == nil {
		fault("The server has no key %q: the ticket is from another server, or its key was retired.", t.KeyID)
	} else if doc.Issuer != t.Issuer {
		fault("The ticket is from another issuer: this server is %q.", doc.Issuer)
	}
	if key != nil && !t.SignedBy(key) {
		fault("The signature is invalid: the ticket was changed, or signed with another key.")
	}

	method, path, _ := strings.Cut(t.Resource, " ")
	if in.method != "" && in.method != method || in.url != "" && urlErr == nil && req.URL.Path != "" && req.URL.EscapedPath() != path {
		fault("The ticket is for another method or path.")
	}
	if in.clientKey != "" && t.Bind != (ticket.Binding{Type: ticket.BindClientKey, Value: in.clientKey}) {
		fault("The ticket is bound to another client.")
	}
	if late := now.Sub(t.NotAfter.Time()); late > 0 {
		fault("The ticket expired %v ago.", late.Round(time.Second))
	}
	return faults
}

func fetch(req *http.Request, err error) (*discovery.Document, error) {
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	return discovery.Fetch(ctx, http.DefaultTransport, req)
}

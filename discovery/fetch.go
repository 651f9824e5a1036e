package discovery

import (
	"context"
	"crypto/ed25519"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/caddyx429/caddy-x429/ticket"
)

const maxDocumentSize = 64 << 10

// Fetch gets the document at the origin that req went to, with its credentials in
// case the whole site needs them. It follows no redirect, since keys from
// anywhere else would prove nothing.
func Fetch(ctx context.Context, transport http.RoundTripper, req *http.Request) (*Document, error) {
	target := &url.URL{Scheme: req.URL.Scheme, Host: req.URL.Host, Path: Path}
	get, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return nil, err
	}
	get.Host = req.Host
	if credentials := req.Header.Get("Authorization"); credentials != "" {
		get.Header.Set("Authorization", credentials)
	}
	resp, err := transport.RoundTrip(get)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered %d", target, resp.StatusCode)
	}
	d := new(Document)
	if err := json.NewDecoder(io.LimitReader(resp.Body, maxDocumentSize)).Decode(d); err != nil {
		return nil, fmt.Errorf("%s: %w", target, err)
	}
	return d, nil
}

// PublicKey returns the Ed25519 key with the given ID, or nil.
func (d *Document) PublicKey(kid string) ed25519.PublicKey {
	for _, k := range d.Keys {
		if key, ok := ticket.ParsePublicKey(k.PublicKey); ok && k.ID == kid && k.Algorithm == algorithm {
			return key
		}
	}
	return nil
}

package client

import (
	"cmp"
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/caddyx429/caddy-x429/discovery"
)

const (
	maxIssuers   = 256
	documentLife = time.Hour

	// refetchPause is the least time between two fetches from one origin that
	// were of no use, so that a server's faults do not double its load.
	refetchPause = 5 * time.Second

	fetchTimeout = 10 * time.Second
)

// issuers caches discovery documents by origin.
type issuers struct {
	mu      sync.Mutex
	fetches map[string]*fetch
}

type fetch struct {
	kid     string // that it was made for
	started time.Time

	done chan struct{} // closed once these are set:
	doc  *discovery.Document
	err  error
}

// document returns the discovery document at the origin of req, fetched anew if
// the one at hand lacks the key kid.
func (is *issuers) document(req *http.Request, base http.RoundTripper, kid string) (*discovery.Document, error) {
	origin := req.URL.Scheme + "://" + req.URL.Host + " " + cmp.Or(req.Host, req.URL.Host)
	is.mu.Lock()
	f := is.fetches[origin]
	if f == nil || f.stale(kid) {
		if is.fetches == nil || len(is.fetches) >= maxIssuers {
			is.fetches = map[string]*fetch{}
		}
		f = &fetch{kid: kid, started: time.Now(), done: make(chan struct{})}
		is.fetches[origin] = f
		go f.run(req.Clone(context.Background()), base) // others may come to wait for it too
	}
	is.mu.Unlock()

	select {
	case <-f.done:
		return f.doc, f.err
	case <-req.Context().Done():
		return nil, req.Context().Err()
	}
}

func (f *fetch) run(req *http.Request, base http.RoundTripper) {
	defer close(f.done)
	ctx, cancel := context.WithTimeout(context.Background(), fetchTimeout)
	defer cancel()
	f.doc, f.err = discovery.Fetch(ctx, base, req)
}

func (f *fetch) stale(kid string) bool {
	select {
	case <-f.done:
	default:
		return false
	}
	switch age := time.Since(f.started); {
	case f.err != nil || f.doc.PublicKey(f.kid) == nil:
		return age > refetchPause
	case f.doc.PublicKey(kid) == nil:
		return true
	default:
		return age > documentLife
	}
}

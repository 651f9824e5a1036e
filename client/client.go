// Package client is an http.RoundTripper that takes its turn at rate limits.
//
//	resp, err := client.New().Get("https://api.example.com/v1/infer")
//
// At an x429 server it verifies the ticket that it is offered, waits, and sends
// the request again with it; it can also pay to go sooner. At any other it obeys
// Retry-After, with backoff and jitter. If it gives up, the error is an *Error.
package client

import (
	"cmp"
	"crypto/ed25519"
	"fmt"
	"maps"
	"net/http"
	"sync"
	"time"

	"github.com/caddyx429/caddy-x429/payment"
	"github.com/caddyx429/caddy-x429/ticket"
)

const (
	defaultMaxAttempts = 8
	defaultMaxBuffer   = 16 << 20
)

// New returns an HTTP client with the zero Transport.
func New() *http.Client { return &http.Client{Transport: new(Transport)} }

// A Transport retries throttled requests. The zero value is ready to use, and
// never pays. It is safe for concurrent use, and must not be changed or copied
// once used.
type Transport struct {
	// Base sends the requests. Nil means http.DefaultTransport.
	Base http.RoundTripper

	// Key's public half is the client key. Nil means one generated for this
	// Transport. A request that has an X429-Client-Key keeps its own.
	Key ed25519.PrivateKey

	// MaxAttempts is how often one request is sent at most. Zero means 8.
	MaxAttempts int

	// MaxWait is the longest single wait to sit through. Zero leaves it to the
	// request's context.
	MaxWait time.Duration

	// MaxBuffer is how much of a body without GetBody is kept, to be sent again.
	// Zero means 16 MiB.
	MaxBuffer int

	// Pay says when to buy an earlier turn. Nil means never.
	Pay *Policy

	// OnWait, if set, is called before each wait, on the request's goroutine.
	OnWait func(Wait)

	once      sync.Once
	key       ed25519.PrivateKey
	clientKey []string
	issuers   issuers
}

// A Wait is a pause before the next attempt.
type Wait struct {
	Request  *http.Request
	Attempt  int // the one that was refused, from 1
	Duration time.Duration

	Reserved bool           // a verified ticket holds the turn
	Price    *payment.Price // what the next attempt pays, if anything
}

// An Error says that a request is still throttled and will not be sent again.
type Error struct {
	Reason   Reason
	Attempts int

	// RetryAfter is how long the server last asked to wait; zero if it did not say.
	RetryAfter time.Duration

	// The last response. Body is cut short at 64 KiB.
	StatusCode int
	Header     http.Header
	Body       []byte
}

// A Reason is why a Transport gave up.
type Reason string

// The reasons.
const (
	TooManyAttempts Reason = "it has used up its attempts"
	WaitTooLong     Reason = "the wait is longer than it may wait"
	BodyTooLarge    Reason = "its body is too large to send again"
)

func (e *Error) Error() string {
	text := fmt.Sprintf("the request is rate limited (%d %s at attempt %d), and %s", e.StatusCode, http.StatusText(e.StatusCode), e.Attempts, e.Reason)
	if e.RetryAfter > 0 {
		text += fmt.Sprintf("; the server says to retry in %v", e.RetryAfter.Round(time.Millisecond))
	}
	return text
}

func (t *Transport) base() http.RoundTripper {
	if t.Base != nil {
		return t.Base
	}
	return http.DefaultTransport
}

// CloseIdleConnections passes the call on to Base.
func (t *Transport) CloseIdleConnections() {
	if closer, ok := t.base().(interface{ CloseIdleConnections() }); ok {
		closer.CloseIdleConnections()
	}
}

// RoundTrip implements http.RoundTripper.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	t.once.Do(func() {
		if t.key = t.Key; t.key == nil {
			_, t.key, _ = ed25519.GenerateKey(nil) // the system's source of randomness never fails
		}
		t.clientKey = []string{ticket.FormatPublicKey(t.key.Public().(ed25519.PublicKey))}
	})

	x := exchange{transport: t, req: req, clientKey: t.clientKey}
	if own := req.Header[ticket.HeaderClientKey]; own != nil {
		x.clientKey = own
	} else if req.Method == http.MethodHead {
		x.clientKey = nil // its ticket would be in a body that never comes
	}
	if req.Body != nil && req.Body != http.NoBody && req.GetBody == nil {
		x.recording = record(req.Body, cmp.Or(t.MaxBuffer, defaultMaxBuffer))
		defer x.recording.release()
	}
	return x.run()
}

// withHeader returns a copy of req whose header can be changed.
func withHeader(req *http.Request) *http.Request {
	header := make(http.Header, len(req.Header)+1)
	maps.Copy(header, req.Header)
	copied := *req
	copied.Header = header
	return &copied
}

package gate

import (
	"bytes"
	"io"
	"net/http"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyx429/caddy-x429/ticket"
)

const (
	// statusClientGone is what Caddy logs for a client that left before its answer.
	statusClientGone = 499

	// maxReadAhead is the largest request body that is read during a hold.
	maxReadAhead = 64 << 10
)

// serveHeld keeps an admitted request waiting until it is legal.
func (s *stage) serveHeld(r *http.Request, next caddyhttp.Handler) error {
	defer readAhead(r)()
	select {
	case <-time.After(s.decision.Wait):
	case <-s.ctx.Done():
		s.cancelAll()
		return caddyhttp.Error(statusClientGone, s.ctx.Err())
	}
	for earlier := range s.visit.stages {
		if earlier != s && earlier.open && s.handlers[0].position.beforeUpstream {
			if refusal := earlier.redate(r); refusal != nil {
				return earlier.refuse(r, refusal)
			}
		}
	}
	return s.serveNow(r, next)
}

// redate charges the stage anew after a later one has held the request, since a
// limit counts a request when it goes on. It returns nil if there is room.
func (s *stage) redate(r *http.Request) *ticket.Refusal {
	s.settle(func(*rule, int64) int64 { return 0 })
	s.open, s.settled, s.presented, s.req.Ticket, s.req.Payment, s.req.Patience = false, nil, nil, nil, nil, 0

	var err error
	s.decision, err = s.gate.store.Decide(s.ctx, time.Now(), &s.req)
	return s.conclude(r, err)
}

// readAhead reads a small body in the background, since an HTTP/1 server notices
// that a client has left only once it has read all the client sent. The function
// returned waits for the reading to end.
func readAhead(r *http.Request) (wait func()) {
	if r.ProtoMajor != 1 || r.ContentLength <= 0 || r.ContentLength > maxReadAhead || r.Header.Get("Expect") != "" {
		return func() {}
	}
	body := &earlyBody{ReadCloser: r.Body, done: make(chan struct{})}
	r.Body = body
	go func() {
		defer close(body.done)
		_, body.err = body.read.ReadFrom(body.ReadCloser)
	}()
	return func() { <-body.done }
}

type earlyBody struct {
	io.ReadCloser
	done chan struct{}
	read bytes.Buffer
	err  error
}

func (b *earlyBody) Read(p []byte) (int, error) {
	if <-b.done; b.read.Len() == 0 && b.err != nil {
		return 0, b.err
	}
	return b.read.Read(p)
}

package x429

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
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

// serve passes an admitted request on, and settles up however it ends.
func (s *stage) serve(r *http.Request, next caddyhttp.Handler) error {
	if !s.open {
		return next.ServeHTTP(s.ResponseWriter, r) // no limit applies
	}
	if s.decision.Wait > 0 {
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
	}

	defer s.finish() // a broken stream ends in a panic
	err := next.ServeHTTP(s.response, r)
	status := http.StatusOK
	if err != nil {
		status = http.StatusInternalServerError
		if e, ok := errors.AsType[caddyhttp.HandlerError](err); ok && e.StatusCode != 0 {
			status = e.StatusCode
		}
	}
	s.begin(status) // if nothing was written, Caddy will write this
	return err
}

// redate charges the stage anew after a later one has held the request, since a
// limit counts a request when it goes on. It returns nil if there is room.
func (s *stage) redate(r *http.Request) *ticket.Refusal {
	s.settle(func(*rule, int64) int64 { return 0 })
	s.open, s.settled, s.presented, s.req.Ticket, s.req.Payment, s.req.Patience = false, nil, nil, nil, nil, 0

	var err error
	s.decision, err = s.visit.app.store.Decide(s.ctx, time.Now(), &s.req)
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

// cancelAll takes back every admission of a request that will not be served.
// Those of earlier stages stand if the upstream may have seen it already.
func (s *stage) cancelAll() {
	for stage := range s.visit.stages {
		if stage.open {
			stage.open = false
			if err := s.visit.app.store.Cancel(context.WithoutCancel(stage.ctx), time.Now(), &stage.req, stage.decision); err != nil {
				stage.storeFailed(err)
			}
		}
		if !s.handlers[0].position.beforeUpstream {
			return
		}
	}
}

// settleHead applies what the status and headers of the response say of costs.
func (s *stage) settleHead(status int) {
	// A client that hangs up must not get a refund for the error that it causes.
	answered := func() bool { return s.ctx.Err() == nil }
	s.settle(func(r *rule, cost int64) int64 {
		counts := func(code int) bool { return caddyhttp.StatusCodeMatches(status, code) }
		if r.countStatus != nil && !slices.ContainsFunc(r.countStatus, counts) && answered() {
			s.refunded = append(s.refunded, r)
			return 0
		}
		announced := func(names string) bool { return strings.Contains(strings.ToLower(names), strings.ToLower(r.settle)) }
		if r.settle == "" || slices.ContainsFunc(s.Header()["Trailer"], announced) {
			return cost // the trailer has the last word
		}
		return r.trueCost(s.Header(), "", cost)
	})
}

// finish applies the trailers of the response, and frees its slots.
func (s *stage) finish() {
	s.settle(func(r *rule, cost int64) int64 {
		switch {
		case r.charge.Window == 0:
			return 0
		case slices.Contains(s.refunded, r):
			return cost
		}
		return r.trueCost(s.Header(), http.TrailerPrefix, r.trueCost(s.Header(), "", cost))
	})
	s.open = false
}

// trueCost returns the cost that the response states, or else the one given.
func (r *rule) trueCost(header http.Header, prefix string, cost int64) int64 {
	if r.settle == "" {
		return cost
	}
	if values := header[prefix+r.settle]; len(values) > 0 {
		if n, ok := wholeNumber(values[len(values)-1]); ok {
			return n
		}
	}
	return cost
}

// settle brings each charge to the cost that costOf gives for it. It calls the
// store only if one changes.
func (s *stage) settle(costOf func(r *rule, charged int64) int64) {
	if !s.open {
		return
	}
	var changes []int64
	for i, r := range s.rules {
		charged := s.req.Charges[i].Cost
		if s.settled != nil {
			charged += s.settled[i]
		}
		if change := costOf(r, charged) - charged; change != 0 {
			if changes == nil {
				changes = make([]int64, len(s.rules))
			}
			changes[i] = change
		}
	}
	if changes == nil {
		return
	}
	s.settled = changes // there is no third call to add up for
	budget, err := s.visit.app.store.Settle(context.WithoutCancel(s.ctx), time.Now(), &s.req, s.decision, changes)
	if err != nil {
		s.storeFailed(err)
		return
	}
	s.decision.Budget = budget
}

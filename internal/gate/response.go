package gate

import (
	"errors"
	"io"
	"net/http"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyx429/caddy-x429/limiter"
)

// A response passes an admitted request's response through unbuffered. Just
// before the header goes out it settles costs and sets the budget headers, which
// so replace any that the upstream sent.
type response struct {
	caddyhttp.ResponseWriterWrapper
	stage *stage
	begun bool
	room  [3]string // for the usual budget headers
}

// serve passes an admitted request on, and settles up however it ends.
func (s *stage) serve(r *http.Request, next caddyhttp.Handler) error {
	if !s.open {
		return next.ServeHTTP(s.ResponseWriter, r) // no limit applies
	}
	if s.decision.Wait > 0 {
		return s.serveHeld(r, next)
	}
	return s.serveNow(r, next)
}

func (s *stage) serveNow(r *http.Request, next caddyhttp.Handler) error {
	defer s.finish() // a broken stream ends in a panic
	err := next.ServeHTTP(s.response, r)
	s.begin(statusOf(err)) // if nothing was written, Caddy will write this
	return err
}

func statusOf(err error) int {
	if err == nil {
		return http.StatusOK
	}
	if e, ok := errors.AsType[caddyhttp.HandlerError](err); ok && e.StatusCode != 0 {
		return e.StatusCode
	}
	return http.StatusInternalServerError
}

func (w *response) begin(status int) {
	if w.begun {
		return
	}
	w.begun = true
	w.stage.settleHead(status)

	// The outermost stage writes last, and speaks for all.
	v := w.stage.visit
	var tightest *stage
	for s := range v.stages {
		if s.enforced > 0 && s.decision.Outcome == limiter.Admitted && !s.decision.Unmetered && (tightest == nil || s.tighterThan(tightest)) {
			tightest = s
		}
	}
	if tightest != nil && !v.refused {
		tightest.setBudget(&headerLines{w.Header(), w.room[:]})
	}
}

func (s *stage) tighterThan(other *stage) bool {
	a, b := s.decision.Budget, other.decision.Budget
	return limiter.Tighter(&s.req.Charges[a.Charge], a, &other.req.Charges[b.Charge], b)
}

func (w *response) WriteHeader(status int) {
	if status >= http.StatusOK || status == http.StatusSwitchingProtocols {
		w.begin(status)
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *response) Write(p []byte) (int, error) {
	w.begin(http.StatusOK)
	return w.ResponseWriter.Write(p)
}

func (w *response) ReadFrom(r io.Reader) (int64, error) {
	w.begin(http.StatusOK)
	return w.ResponseWriterWrapper.ReadFrom(r)
}

// FlushError is what http.ResponseController calls to flush.
func (w *response) FlushError() error {
	w.begin(http.StatusOK)
	return http.NewResponseController(w.ResponseWriter).Flush()
}

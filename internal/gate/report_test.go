package gate

import (
	"net/http"
	"net/http/httptest"
	"runtime"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// BenchmarkReporting is all that metrics, log fields and placeholders add to an
// admitted request.
func BenchmarkReporting(b *testing.B) {
	h := &Handler{Rate: "1/s"}
	if err := h.Check(); err != nil {
		b.Fatal(err)
	}
	h.rules[0].resolveMetrics()
	v, s := new(visit), &stage{gate: new(Gate)}
	s.join(v, nil)
	s.handlers, s.rules = []*Handler{h}, h.rules

	requests, now := make([]*http.Request, 1000), time.Now()
	for i := 0; b.Loop(); i++ {
		if i%len(requests) == 0 {
			b.StopTimer()
			for i := range requests {
				requests[i] = caddyhttp.PrepareRequest(httptest.NewRequest("GET", "/", nil), caddy.NewReplacer(), nil, nil)
			}
			runtime.GC() // so that the garbage of making them is not counted
			b.StartTimer()
		}
		r := requests[i%len(requests)]
		v.report.attach(r, replacerOf(r), nil)
		s.reportLatency(now)
		s.reportAdmission()
	}
}

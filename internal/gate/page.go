package gate

import (
	"bytes"
	_ "embed"
	"fmt"
	"html/template"
	"net/http"
	"strings"

	"github.com/caddyx429/caddy-x429/internal/recent"
	"github.com/caddyx429/caddy-x429/ticket"
)

//go:embed page.html
var pageSource string

var page = template.Must(template.New("page").Parse(pageSource))

// isNavigation reports whether a person's browser will show the response. Browsers
// send Sec-Fetch-Mode only to secure origins.
func isNavigation(r *http.Request) bool {
	accept, mode := r.Header["Accept"], r.Header["Sec-Fetch-Mode"]
	return len(accept) > 0 && strings.HasPrefix(accept[0], "text/html") &&
		(len(mode) == 0 || mode[0] == "navigate") && r.Header[ticket.HeaderClientKey] == nil
}

// A pageView is all that a page shows but the request's ID.
type pageView struct {
	Title, Message   string
	RetryAfter       int64
	Reserved, Reload bool
}

// pages spares a flood the template.
var pages = recent.New[pageView, []byte](256)

// appendPage shows f to a person. Only a GET is safe to send again unasked.
func appendPage(b []byte, method string, f *ticket.Refusal) []byte {
	view := pageView{http.StatusText(f.Code.Status()), f.Message, f.RetryAfter, f.Reserved, method == http.MethodGet && f.RetryAfter > 0}
	html, ok := pages.Get(view)
	if !ok {
		var rendered bytes.Buffer
		_ = page.Execute(&rendered, view) // neither the view nor the buffer can fail it
		html = rendered.Bytes()
		pages.Put(view, html)
	}
	return fmt.Appendf(append(b, html...), "<small>Request %s</small>\n", f.RequestID) // ours, so it needs no escaping
}

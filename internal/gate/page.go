package gate

import (
	_ "embed"
	"html/template"
	"io"
	"net/http"
	"strings"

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

// writePage shows f to a person. Only a GET is safe to send again unasked.
func writePage(w io.Writer, method string, f *ticket.Refusal) error {
	return page.Execute(w, struct {
		*ticket.Refusal
		Title  string
		Reload bool
	}{f, http.StatusText(f.Code.Status()), method == http.MethodGet && f.RetryAfter > 0})
}

package main

import (
	"crypto/ed25519"
	"encoding/json"
	"maps"
	"net/http"
	"os"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyx429/caddy-x429/internal/rig"
)

// A floor is a handler that sends what x429 would, and works nothing out. What
// it costs is Caddy's own price for those bytes.
type floor struct {
	Header http.Header `json:"header"`
	Body   string      `json:"body"` // if set, it refuses
	Sign   bool        `json:"sign"` // whether to make one signature too

	body []byte
	key  ed25519.PrivateKey
}

func init() {
	caddy.RegisterModule(new(floor))
	httpcaddyfile.RegisterHandlerDirective("floor", func(h httpcaddyfile.Helper) (caddyhttp.MiddlewareHandler, error) {
		h.Next()
		h.Next()
		config, err := os.ReadFile(h.Val())
		if err != nil {
			return nil, err
		}
		f := new(floor)
		return f, json.Unmarshal(config, f)
	})
	httpcaddyfile.RegisterDirectiveOrder("floor", httpcaddyfile.Before, "respond")
}

func (*floor) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.floor", New: func() caddy.Module { return new(floor) }}
}

func (f *floor) Provision(caddy.Context) (err error) {
	f.body = []byte(f.Body)
	_, f.key, err = ed25519.GenerateKey(nil)
	return err
}

func (f *floor) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	const signedSize = 400 // about that of a ticket
	maps.Copy(w.Header(), f.Header)
	if f.Body == "" {
		return next.ServeHTTP(w, r)
	}
	if f.Sign {
		ed25519.Sign(f.key, f.body[:signedSize])
	}
	w.WriteHeader(http.StatusTooManyRequests)
	_, err := w.Write(f.body)
	return err
}

// startFloor starts a server that repeats the answer of s to a second request.
func (b *bench) startFloor(s *server, header http.Header, sign bool) error {
	var a answer
	for range 2 {
		var err error
		if a, err = get(rig.Client(0), s.url, header); err != nil {
			return err
		}
	}
	f := floor{Header: a.header, Sign: sign}
	maps.DeleteFunc(f.Header, func(name string, _ []string) bool {
		return name == "Date" || name == "Server" || name == "Content-Length" || a.status == http.StatusOK && !strings.HasPrefix(name, "Ratelimit")
	})
	if a.status != http.StatusOK {
		f.Body = string(a.body)
	}
	config, _ := json.Marshal(f) // strings always encode
	path, err := b.write("floor.json", string(config))
	if err == nil {
		_, err = b.start(setup{name: "the same bytes", directives: "floor * " + path, global: s.global})
	}
	return err
}

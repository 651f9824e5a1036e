package x429

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddyx429/caddy-x429/internal/adminapi"
	"github.com/caddyx429/caddy-x429/internal/gate"
)

const maxAdminBody = 64 << 10

// Admin adds the endpoints under /x429/ to Caddy's admin API.
type Admin struct{}

// CaddyModule returns the Caddy module information.
func (*Admin) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "admin.api.x429", New: func() caddy.Module { return new(Admin) }}
}

// Provision registers the metrics. After a failed reload the admin server keeps
// the failed config's registry, which the app may never have got to.
func (*Admin) Provision(ctx caddy.Context) error {
	return gate.RegisterMetrics(ctx.GetMetricsRegistry(), runningGate)
}

// Routes implements caddy.AdminRouter.
func (*Admin) Routes() []caddy.AdminRoute {
	return []caddy.AdminRoute{
		adminRoute(http.MethodGet, adminapi.LimitsPath, func(g *gate.Gate, r *http.Request) (adminapi.Limits, error) { return g.Limits(r.Context()) }),
		adminRoute(http.MethodPost, adminapi.UsagePath, func(g *gate.Gate, r *http.Request) (adminapi.Usage, error) { return usage(g, r, false) }),
		adminRoute(http.MethodPost, adminapi.ResetPath, func(g *gate.Gate, r *http.Request) (adminapi.Usage, error) { return usage(g, r, true) }),
		adminRoute(http.MethodGet, adminapi.OpenAPIPath, func(g *gate.Gate, _ *http.Request) (json.RawMessage, error) { return g.Describe().OpenAPI() }),
	}
}

// adminRoute serves answer as JSON. An error that is no caddy.APIError is the store's.
func adminRoute[T any](method, path string, answer func(*gate.Gate, *http.Request) (T, error)) caddy.AdminRoute {
	return caddy.AdminRoute{Pattern: path, Handler: caddy.AdminHandlerFunc(func(w http.ResponseWriter, r *http.Request) error {
		if r.Method != method {
			w.Header().Set("Allow", method)
			return caddy.APIError{HTTPStatus: http.StatusMethodNotAllowed, Err: fmt.Errorf("%s takes %s", path, method)}
		}
		g, err := runningGate()
		if err != nil {
			return caddy.APIError{HTTPStatus: http.StatusNotFound, Err: errors.New("the running config has no x429")}
		}
		r.Body = http.MaxBytesReader(w, r.Body, maxAdminBody)
		result, err := answer(g, r)
		if _, ok := errors.AsType[caddy.APIError](err); ok {
			return err
		} else if err != nil {
			return caddy.APIError{HTTPStatus: http.StatusServiceUnavailable, Err: err}
		}
		w.Header().Set("Content-Type", "application/json")
		return json.NewEncoder(w).Encode(result)
	})}
}

func usage(g *gate.Gate, r *http.Request, reset bool) (adminapi.Usage, error) {
	var bucket adminapi.Bucket
	decoder := json.NewDecoder(r.Body)
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&bucket); err != nil {
		return adminapi.Usage{}, caddy.APIError{HTTPStatus: http.StatusBadRequest, Err: fmt.Errorf(`send {"limit": <name>, "key": <value or values>}: %w`, err)}
	}
	return g.Usage(r.Context(), bucket, reset)
}

var (
	_ caddy.AdminRouter = (*Admin)(nil)
	_ caddy.Provisioner = (*Admin)(nil)
)

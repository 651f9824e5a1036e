package x429

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddyx429/caddy-x429/internal/adminapi"
	"github.com/caddyx429/caddy-x429/limiter"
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
func (*Admin) Provision(ctx caddy.Context) error { return registerMetrics(ctx) }

// Routes implements caddy.AdminRouter.
func (*Admin) Routes() []caddy.AdminRoute {
	return []caddy.AdminRoute{
		adminRoute(http.MethodGet, adminapi.LimitsPath, (*App).limits),
		adminRoute(http.MethodPost, adminapi.UsagePath, func(a *App, r *http.Request) (adminapi.Usage, error) { return a.usage(r, false) }),
		adminRoute(http.MethodPost, adminapi.ResetPath, func(a *App, r *http.Request) (adminapi.Usage, error) { return a.usage(r, true) }),
		adminRoute(http.MethodGet, adminapi.OpenAPIPath, func(a *App, _ *http.Request) (json.RawMessage, error) { return a.describe().OpenAPI() }),
	}
}

// adminRoute serves answer as JSON. An error that is no caddy.APIError is the store's.
func adminRoute[T any](method, path string, answer func(*App, *http.Request) (T, error)) caddy.AdminRoute {
	return caddy.AdminRoute{Pattern: path, Handler: caddy.AdminHandlerFunc(func(w http.ResponseWriter, r *http.Request) error {
		if r.Method != method {
			w.Header().Set("Allow", method)
			return caddy.APIError{HTTPStatus: http.StatusMethodNotAllowed, Err: fmt.Errorf("%s takes %s", path, method)}
		}
		app, err := runningApp()
		if err != nil {
			return caddy.APIError{HTTPStatus: http.StatusNotFound, Err: errors.New("the running config has no x429")}
		}
		r.Body = http.MaxBytesReader(w, r.Body, maxAdminBody)
		result, err := answer(app, r)
		if _, ok := errors.AsType[caddy.APIError](err); ok {
			return err
		} else if err != nil {
			return caddy.APIError{HTTPStatus: http.StatusServiceUnavailable, Err: err}
		}
		w.Header().Set("Content-Type", "application/json")
		return json.NewEncoder(w).Encode(result)
	})}
}

// runningApp is asked for each request, since the admin server may belong to a
// config that failed to load.
func runningApp() (*App, error) {
	module, err := caddy.ActiveContext().AppIfConfigured("x429")
	if err != nil {
		return nil, err
	}
	app := module.(*App)
	return app, app.ready()
}

func (a *App) limits(r *http.Request) (adminapi.Limits, error) {
	activities, err := a.survey(r.Context())
	if err != nil {
		return adminapi.Limits{}, err
	}
	limits := make([]adminapi.Limit, len(activities))
	for i, rule := range a.layout.rules {
		limits[i] = adminapi.Limit{
			Name: rule.name, Kind: rule.kind(), Rate: rule.charge.String(), By: rule.dimensions(), DryRun: rule.charge.DryRun,
			Keys: activities[i].Keys, Waiting: activities[i].Waiting, LongestWait: seconds(activities[i].LongestWait),
		}
	}
	return adminapi.Limits{Limits: limits}, nil
}

// survey returns the activity of each of a.layout.rules.
func (a *App) survey(ctx context.Context) ([]limiter.Activity, error) {
	roots := make([]limiter.Key, len(a.layout.rules))
	var edge limiter.Inspector
	for i, r := range a.layout.rules {
		if roots[i] = r.root; r.edge != nil {
			edge = r.edge.memory
		}
	}
	activities, err := a.store.Survey(ctx, time.Now(), roots)
	if err != nil || edge == nil {
		return activities, err
	}
	atEdge, err := edge.Survey(ctx, time.Now(), roots) // all edges share one table
	for i, activity := range atEdge {
		activities[i].Keys += activity.Keys
	}
	return activities, err
}

func (a *App) usage(r *http.Request, reset bool) (adminapi.Usage, error) {
	invalid := func(status int, err error) (adminapi.Usage, error) {
		return adminapi.Usage{}, caddy.APIError{HTTPStatus: status, Err: err}
	}
	var bucket adminapi.Bucket
	decoder := json.NewDecoder(r.Body)
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&bucket); err != nil {
		return invalid(http.StatusBadRequest, fmt.Errorf(`send {"limit": <name>, "key": <value or values>}: %w`, err))
	}
	i := slices.IndexFunc(a.layout.rules, func(r *rule) bool { return r.name == bucket.Limit })
	if i < 0 {
		return invalid(http.StatusNotFound, fmt.Errorf("there is no limit %.64q; GET %s lists them", bucket.Limit, adminapi.LimitsPath))
	}
	rule, store := a.layout.rules[i], limiter.Inspector(a.store)
	if rule.edge != nil {
		store = rule.edge.memory
	}
	charge := rule.charge
	var err error
	if charge.Bucket, err = rule.bucketNamed(bucket.Key); err != nil {
		return invalid(http.StatusBadRequest, err)
	}

	if reset {
		if err := store.Reset(r.Context(), time.Now(), charge); err != nil {
			return adminapi.Usage{}, err
		}
	}
	u, err := store.Usage(r.Context(), time.Now(), charge)
	return adminapi.Usage{Limit: rule.name, Count: u.Count, Used: u.Used, Remaining: u.Remaining, Reset: seconds(u.Reset), Waiting: u.Waiting}, err
}

var (
	_ caddy.AdminRouter = (*Admin)(nil)
	_ caddy.Provisioner = (*Admin)(nil)
)

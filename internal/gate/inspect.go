package gate

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddyx429/caddy-x429/internal/adminapi"
	"github.com/caddyx429/caddy-x429/limiter"
)

// Limits returns each limit with what goes on in it.
func (g *Gate) Limits(ctx context.Context) (adminapi.Limits, error) {
	activities, err := g.survey(ctx)
	if err != nil {
		return adminapi.Limits{}, err
	}
	limits := make([]adminapi.Limit, len(activities))
	for i, rule := range g.layout.rules {
		limits[i] = adminapi.Limit{
			Name: rule.name, Kind: rule.kind(), Rate: rule.charge.String(), By: rule.dimensions(), DryRun: rule.charge.DryRun,
			Keys: activities[i].Keys, Waiting: activities[i].Waiting, LongestWait: seconds(activities[i].LongestWait),
		}
	}
	return adminapi.Limits{Limits: limits}, nil
}

// survey returns the activity of each of g.layout.rules.
func (g *Gate) survey(ctx context.Context) ([]limiter.Activity, error) {
	roots := make([]limiter.Key, len(g.layout.rules))
	var edge limiter.Inspector
	for i, r := range g.layout.rules {
		if roots[i] = r.root; r.edge != nil {
			edge = r.edge.memory
		}
	}
	activities, err := g.store.Survey(ctx, time.Now(), roots)
	if err != nil || edge == nil {
		return activities, err
	}
	atEdge, err := edge.Survey(ctx, time.Now(), roots) // all edges share one table
	for i, activity := range atEdge {
		activities[i].Keys += activity.Keys
	}
	return activities, err
}

// Usage describes one bucket, after emptying it if reset is set. An error that is
// no caddy.APIError is the store's.
func (g *Gate) Usage(ctx context.Context, bucket adminapi.Bucket, reset bool) (adminapi.Usage, error) {
	invalid := func(status int, err error) (adminapi.Usage, error) {
		return adminapi.Usage{}, caddy.APIError{HTTPStatus: status, Err: err}
	}
	i := slices.IndexFunc(g.layout.rules, func(r *rule) bool { return r.name == bucket.Limit })
	if i < 0 {
		return invalid(http.StatusNotFound, fmt.Errorf("there is no limit %.64q; GET %s lists them", bucket.Limit, adminapi.LimitsPath))
	}
	rule, store := g.layout.rules[i], limiter.Inspector(g.store)
	if rule.edge != nil {
		store = rule.edge.memory
	}
	charge := rule.charge
	var err error
	if charge.Bucket, err = rule.bucketNamed(bucket.Key); err != nil {
		return invalid(http.StatusBadRequest, err)
	}

	if reset {
		if err := store.Reset(ctx, time.Now(), charge); err != nil {
			return adminapi.Usage{}, err
		}
	}
	u, err := store.Usage(ctx, time.Now(), charge)
	return adminapi.Usage{Limit: rule.name, Count: u.Count, Used: u.Used, Remaining: u.Remaining, Reset: seconds(u.Reset), Waiting: u.Waiting}, err
}

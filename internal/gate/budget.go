package gate

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/caddyx429/caddy-x429/limiter"
)

// headerStyles is a set of ways to tell a client its budget.
type headerStyles uint8

const (
	styleRateLimit headerStyles = 1 << iota // RateLimit-Limit, -Remaining and -Reset
	styleDraft                              // the IETF draft's RateLimit and RateLimit-Policy
	styleLegacy                             // X-RateLimit-Limit, -Remaining and -Reset
)

func parseHeaderStyles(names []string) (styles headerStyles, err error) {
	if len(names) == 0 {
		return styleRateLimit, nil
	}
	for _, name := range names {
		switch {
		case name == "ratelimit":
			styles |= styleRateLimit
		case name == "draft":
			styles |= styleDraft
		case name == "legacy":
			styles |= styleLegacy
		case name != "off" || len(names) > 1:
			return 0, fmt.Errorf("invalid header style %q: write any of ratelimit, draft and legacy, or off alone, like headers ratelimit draft", name)
		}
	}
	return styles, nil
}

// headerLines sets headers by their canonical names, with one allocation for the
// values of many.
type headerLines struct {
	header http.Header
	room   []string
}

func (l *headerLines) set(name, value string) {
	if len(l.room) == 0 {
		l.room = make([]string, 8)
	}
	l.room[0] = value
	l.header[name], l.room = l.room[:1:1], l.room[1:]
}

// setBudget sets the headers that describe the budget of the stage's decision.
func (s *stage) setBudget(lines *headerLines) {
	budget := s.decision.Budget
	rule, rate := s.rules[budget.Charge], s.req.Charges[budget.Charge].Rate
	styles := rule.handler.styles
	remaining, reset := strconv.FormatInt(budget.Remaining, 10), strconv.FormatInt(seconds(budget.Reset), 10)

	if styles&styleRateLimit != 0 {
		lines.set("Ratelimit-Limit", rule.describe(rate))
		lines.set("Ratelimit-Remaining", remaining)
		lines.set("Ratelimit-Reset", reset)
	}
	if styles&styleLegacy != 0 {
		lines.set("X-Ratelimit-Limit", strconv.FormatInt(rate.Count, 10))
		lines.set("X-Ratelimit-Remaining", remaining)
		lines.set("X-Ratelimit-Reset", reset)
	}
	if styles&styleDraft != 0 {
		lines.set("Ratelimit", draftState(rule.name, rate, remaining, reset))
		lines.set("Ratelimit-Policy", s.visit.policies(rule, rate))
	}
}

// draftState suits all drafts: 8 to 11 read r and t, and later ones a and w.
func draftState(name string, rate limiter.Rate, remaining, reset string) string {
	if rate.Window == 0 {
		return `"` + name + `";r=` + remaining + ";a=" + remaining
	}
	return `"` + name + `";r=` + remaining + ";t=" + reset + ";a=" + remaining + ";w=" + reset
}

// policies lists the limits that apply to the request, the given one first.
func (v *visit) policies(first *rule, rate limiter.Rate) string {
	b, listed := appendPolicy(make([]byte, 0, 128), first.name, rate), append(make([]string, 0, 8), first.name)
	for s := range v.stages {
		for i, r := range s.rules[:s.enforced] {
			if r.handler.styles&styleDraft != 0 && !slices.Contains(listed, r.name) {
				b, listed = appendPolicy(append(b, ", "...), r.name, s.req.Charges[i].Rate), append(listed, r.name)
			}
		}
	}
	return string(b)
}

func appendPolicy(b []byte, name string, rate limiter.Rate) []byte {
	b = strconv.AppendInt(append(append(append(b, '"'), name...), `";q=`...), rate.Count, 10)
	if rate.Window == 0 {
		return append(b, `;qu="concurrent-requests"`...)
	}
	return strconv.AppendInt(append(b, ";w="...), seconds(rate.Window), 10)
}

// describe returns the rule's value for RateLimit-Limit, at a caller's rate.
func (r *rule) describe(rate limiter.Rate) string {
	if rate == r.charge.Rate {
		return r.limitHeader
	}
	return formatLimit(rate)
}

func formatLimit(rate limiter.Rate) string {
	count := strconv.FormatInt(rate.Count, 10)
	if rate.Window == 0 {
		return count
	}
	return count + "; window=" + strconv.FormatInt(seconds(rate.Window), 10)
}

// seconds rounds up.
func seconds(d time.Duration) int64 { return int64((d + time.Second - 1) / time.Second) }

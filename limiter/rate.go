package limiter

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Bounds on a Rate. They keep all sums exact, in a float64 too.
const (
	MaxCount  = 1_000_000_000_000
	MinWindow = time.Millisecond
	MaxWindow = 366 * day
)

const day = 24 * time.Hour

// A Rate allows Count units of cost within any stretch of time as long as
// Window.
type Rate struct {
	Count  int64
	Window time.Duration
}

var (
	windowSyntax = regexp.MustCompile(`^(?:[a-z]+|(?:\d+(?:\.\d+)?[a-z]+)+)$`)
	windowTerm   = regexp.MustCompile(`([\d.]*)([a-z]+)`)

	windowUnits = map[string]time.Duration{
		"ms": time.Millisecond,
		"s":  time.Second, "sec": time.Second, "secs": time.Second, "second": time.Second, "seconds": time.Second,
		"m": time.Minute, "min": time.Minute, "mins": time.Minute, "minute": time.Minute, "minutes": time.Minute,
		"h": time.Hour, "hr": time.Hour, "hrs": time.Hour, "hour": time.Hour, "hours": time.Hour,
		"d": day, "day": day, "days": day,
		"w": 7 * day, "week": 7 * day, "weeks": 7 * day,
	}
)

// ParseRate reads a rate as people write one: "100/1m", "100/min", "10/s",
// "5000/day", "5/10s", "20/1h30m".
func ParseRate(s string) (Rate, error) {
	invalid := func(cause string) (Rate, error) {
		return Rate{}, fmt.Errorf("invalid rate %q: %s; write <count>/<window>, like 100/1m, 10/s or 5000/day", s, cause)
	}
	countText, windowText, ok := strings.Cut(s, "/")
	if !ok {
		return invalid("it has no window")
	}
	count, err := strconv.ParseUint(strings.TrimSpace(countText), 10, 64)
	if err != nil || count > MaxCount {
		return invalid(fmt.Sprintf("the count must be a whole number from 0 to %d", MaxCount))
	}
	window, ok := parseWindow(strings.TrimSpace(windowText))
	if !ok {
		return invalid("the window needs a unit out of ms, s, m, h, d and w")
	}
	if window < float64(MinWindow) || window > float64(MaxWindow) {
		return invalid("the window must be from 1ms to 366d")
	}
	return Rate{int64(count), time.Duration(math.Round(window)).Round(time.Microsecond)}, nil
}

// parseWindow returns nanoseconds, as a float so that no input overflows.
func parseWindow(s string) (float64, bool) {
	// A capital M may well mean months, which have no fixed length.
	if strings.HasSuffix(s, "M") {
		return 0, false
	}
	s = strings.ToLower(s)
	if !windowSyntax.MatchString(s) {
		return 0, false
	}
	var window float64
	for _, term := range windowTerm.FindAllStringSubmatch(s, -1) {
		unit, ok := windowUnits[term[2]]
		if !ok {
			return 0, false
		}
		n := 1.0
		if term[1] != "" {
			n, _ = strconv.ParseFloat(term[1], 64) // too many digits give +Inf
		}
		window += n * float64(unit)
	}
	return window, true
}

// String returns the rate in a form that ParseRate reads, such as "100/1m".
func (r Rate) String() string {
	if r.Window == 0 {
		return fmt.Sprintf("%d at once", r.Count)
	}
	for _, unit := range []string{"d", "h", "m", "s"} {
		if size := windowUnits[unit]; r.Window%size == 0 {
			return fmt.Sprintf("%d/%d%s", r.Count, r.Window/size, unit)
		}
	}
	return fmt.Sprintf("%d/%sms", r.Count, strconv.FormatFloat(float64(r.Window)/float64(time.Millisecond), 'f', -1, 64))
}

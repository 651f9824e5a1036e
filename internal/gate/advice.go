package gate

import (
	"strconv"
	"time"

	"github.com/caddyx429/caddy-x429/limiter"
)

// An advice is the message of a refusal that waiting will lift. It states the wait
// for readers who see no headers, such as models.
type advice struct {
	lead  string
	usual [limiter.StockWait/time.Second + 1]string // by seconds, ready for a flood
}

var (
	adviceLimited  = newAdvice("Too many requests. Retry in ")
	adviceReserved = newAdvice("Too many requests. Your turn is reserved: retry in ")
	adviceEdge     = newAdvice("Too many requests from this address. Retry in ")
	adviceEarly    = newAdvice("The ticket is not due yet. Retry in ")
	adviceSoldOut  = newAdvice("The upgrade is sold out, and nothing was paid. Retry in ")
)

func newAdvice(lead string) *advice {
	a := &advice{lead: lead}
	for n := range a.usual {
		a.usual[n] = a.compose(int64(n))
	}
	return a
}

func (a *advice) toWait(wait time.Duration) string {
	n := retryAfter(wait)
	if n < int64(len(a.usual)) {
		return a.usual[n]
	}
	return a.compose(n)
}

func (a *advice) compose(seconds int64) string {
	const minute, hour = 60, 60 * 60
	b := strconv.AppendInt(append(make([]byte, 0, 128), a.lead...), seconds, 10)
	switch {
	case seconds == 1:
		b = append(b, " second."...)
	case seconds < 2*minute:
		b = append(b, " seconds."...)
	case seconds < 2*hour:
		b = append(strconv.AppendInt(append(b, " seconds (about "...), (seconds+minute/2)/minute, 10), " minutes)."...)
	default:
		b = append(strconv.AppendInt(append(b, " seconds (about "...), (seconds+hour/2)/hour, 10), " hours)."...)
	}
	return string(b)
}

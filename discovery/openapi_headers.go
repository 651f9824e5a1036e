package discovery

import (
	"strings"
	"time"

	"github.com/caddyx429/caddy-x429/ticket"
)

// A header is one that the server sends because of a limit.
type header struct {
	name        string
	description string
	schema      valueSchema
	sentBy      func(Limit) bool
	always      bool // whether every 429 of such a limit has it
}

type valueSchema struct {
	Type    string   `json:"type"`
	Minimum *int     `json:"minimum,omitempty"`
	Pattern string   `json:"pattern,omitempty"`
	Enum    []string `json:"enum,omitempty"`
}

func (h header) component() string { return "X429" + componentName(h.name) }

func (h header) ref() string { return ownHeadersRef + componentName(h.name) }

func componentName(header string) string {
	return strings.ReplaceAll(strings.TrimPrefix(header, "X429-"), "-", "")
}

func atLeast(n int) valueSchema { return valueSchema{Type: "integer", Minimum: &n} }

func oneOf(values ...string) valueSchema { return valueSchema{Type: "string", Enum: values} }

var anyText = valueSchema{Type: "string"}

func anyLimit(Limit) bool         { return true }
func offers(l Limit) bool         { return !l.Edge }
func sendsRateLimit(l Limit) bool { return !l.Edge && l.RateLimitHeaders }
func sendsDraft(l Limit) bool     { return !l.Edge && l.DraftHeaders }
func sendsLegacy(l Limit) bool    { return !l.Edge && l.LegacyHeaders }

// mayWaitLong reports whether a wait can pass a minute. Behind reserved turns
// it can pass the window.
func mayWaitLong(l Limit) bool { return l.Window > time.Minute || l.Window > 0 && !l.Edge }

// refusalHeaders come only with a refusal.
var refusalHeaders = []header{
	{
		name: "Retry-After", schema: atLeast(1), sentBy: anyLimit, always: true,
		description: "Seconds to wait before retrying, rounded up.",
	},
	{
		name: "Retry-After-Ms", schema: atLeast(1), sentBy: offers, always: true,
		description: "The same wait in milliseconds. Sent with an offer.",
	},
	{
		name: "X-Should-Retry", schema: oneOf("false"), sentBy: mayWaitLong,
		description: "Sent only when the wait is over 60 seconds, to stop SDKs that would retry sooner.",
	},
	{
		name: ticket.HeaderVersion, schema: atLeast(1), sentBy: offers, always: true,
		description: "The version of the x429 protocol. Sent with an offer.",
	},
	{
		name: ticket.HeaderError, schema: oneOf(string(ticket.RateLimited), string(ticket.TooEarly), string(ticket.SoldOut)), sentBy: anyLimit, always: true,
		description: "Why the request was refused, as in error.code.",
	},
	{
		name: "X-Request-Id", schema: anyText, sentBy: anyLimit, always: true,
		description: "Identifies the refusal, as in error.request_id.",
	},
	{
		name: "Link", schema: anyText, sentBy: offers, always: true,
		description: "Points to " + Path + ", which has the keys that verify tickets. Sent with an offer.",
	},
	{
		name: "Cache-Control", schema: anyText, sentBy: anyLimit, always: true,
		description: "Always no-store.",
	},
}

const (
	remainingDescription = "What is left of the limit closest to refusing."
	resetDescription     = "Seconds until the remainder next rises."
)

// budgetHeaders come with successes too. None is required, as a success that no
// limit counted has none.
var budgetHeaders = []header{
	{
		name: "RateLimit-Limit", schema: valueSchema{Type: "string", Pattern: "^[0-9]+(; window=[0-9]+)?$"}, sentBy: sendsRateLimit,
		description: `The count and the window in seconds of the limit closest to refusing, as in "100; window=60". A concurrency cap has only a count.`,
	},
	{name: "RateLimit-Remaining", schema: atLeast(0), sentBy: sendsRateLimit, description: remainingDescription},
	{name: "RateLimit-Reset", schema: atLeast(0), sentBy: sendsRateLimit, description: resetDescription},
	{
		name: "RateLimit", schema: anyText, sentBy: sendsDraft,
		description: `The limit closest to refusing, with its remainder (r and a) and the seconds until that rises (t and w), as in "api";r=37;t=23;a=37;w=23.`,
	},
	{
		name: "RateLimit-Policy", schema: anyText, sentBy: sendsDraft,
		description: `The limits that apply, each with its count (q) and its window in seconds (w), as in "api";q=100;w=60.`,
	},
	{name: "X-RateLimit-Limit", schema: atLeast(0), sentBy: sendsLegacy, description: "The count of the limit closest to refusing."},
	{name: "X-RateLimit-Remaining", schema: atLeast(0), sentBy: sendsLegacy, description: remainingDescription},
	{name: "X-RateLimit-Reset", schema: atLeast(0), sentBy: sendsLegacy, description: resetDescription},
}

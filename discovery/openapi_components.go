package discovery

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

type componentsObject struct {
	Headers   map[string]headerObject   `json:"headers"`
	Responses map[string]responseObject `json:"responses"`
}

type headerObject struct {
	Description string      `json:"description"`
	Required    bool        `json:"required,omitempty"`
	Schema      valueSchema `json:"schema"`
}

type responseObject struct {
	Description string                     `json:"description"`
	Headers     map[string]refObject       `json:"headers"`
	Content     map[string]mediaTypeObject `json:"content"`
	Limits      []limitObject              `json:"x-rate-limits"`
}

type mediaTypeObject struct {
	Schema refObject `json:"schema,omitzero"`
}

type refObject struct {
	Ref string `json:"$ref"`
}

// A limitObject is a Limit for programs to read.
type limitObject struct {
	Name          string           `json:"name"`
	Kind          string           `json:"kind"` // sliding-window or concurrency
	Count         int64            `json:"count"`
	WindowSeconds float64          `json:"windowSeconds,omitempty"`
	Per           string           `json:"per"`
	Plans         map[string]int64 `json:"plans,omitempty"`
	CallerQuota   bool             `json:"callerQuota,omitempty"`
	Cost          string           `json:"cost,omitempty"`
	Edge          bool             `json:"edge,omitempty"`
}

// components returns the components that the limits call for, by section.
func (a API) components() (*node, error) {
	if len(a.Limits) == 0 {
		return newMapping(), nil
	}
	refusal := responseObject{
		Description: a.inWords(),
		Headers:     map[string]refObject{},
		Content:     map[string]mediaTypeObject{},
	}
	for _, l := range a.Limits {
		refusal.Limits = append(refusal.Limits, l.object())
	}

	headers := map[string]headerObject{}
	for _, h := range slices.Concat(refusalHeaders, budgetHeaders) {
		if slices.ContainsFunc(a.Limits, h.sentBy) {
			required := h.always && !slices.ContainsFunc(a.Limits, func(l Limit) bool { return !h.sentBy(l) })
			headers[h.component()] = headerObject{h.description, required, h.schema}
			refusal.Headers[h.name] = refObject{h.ref()}
		}
	}

	schemas := problemSchema
	body := func(schema string) mediaTypeObject {
		return mediaTypeObject{refObject{componentsRef + "schemas/" + schema}}
	}
	if slices.ContainsFunc(a.Limits, offers) {
		schemas += offerSchemas
		refusal.Content["application/json"] = body("X429Offer")
		refusal.Content["text/html"] = mediaTypeObject{} // with a schema, validators would try to decode the page
	}
	if slices.ContainsFunc(a.Limits, func(l Limit) bool { return l.Edge }) {
		refusal.Content["application/problem+json"] = body("X429Problem")
	}

	components, err := nodeOf(componentsObject{headers, map[string]responseObject{refusalName: refusal}})
	if err != nil {
		return nil, err
	}
	parsed, err := parseYAML([]byte(schemas))
	if err != nil {
		return nil, err
	}
	components.set("schemas", parsed.root)
	for _, section := range components.members {
		for _, c := range section.value.members {
			c.value.set(ownMarker, &node{kind: literalNode, text: "true"})
		}
	}
	return components, nil
}

func (l Limit) object() limitObject {
	kind := "sliding-window"
	if l.Window == 0 {
		kind = "concurrency"
	}
	return limitObject{
		Name: l.Name, Kind: kind, Count: l.Count, WindowSeconds: l.Window.Seconds(),
		Per: l.Per, Plans: l.Plans, CallerQuota: l.Quota, Cost: l.Cost, Edge: l.Edge,
	}
}

// inWords returns the description of the 429, in CommonMark.
func (a API) inWords() string {
	var b strings.Builder
	b.WriteString("Too many requests. Wait for `Retry-After` seconds, then send the request again. ")
	if slices.ContainsFunc(a.Limits, offers) {
		b.WriteString("A browser that navigates here gets a page instead of JSON. ")
	}
	b.WriteString("The limits are:\n")
	for _, l := range a.Limits {
		b.WriteString("\n- " + l.inWords())
	}
	return b.String()
}

func (l Limit) inWords() string {
	unit := "request"
	if l.Cost != "" {
		unit = "unit"
	}
	period := "at once"
	if l.Window > 0 {
		period = "in a sliding window of " + windowInWords(l.Window)
	}
	words := fmt.Sprintf("`%s`: %s %s", l.Name, counted(l.Count, unit), period)
	switch {
	case strings.HasPrefix(l.Per, "all "):
		words += ", for " + l.Per
	case l.Per != "":
		words += ", per " + l.Per
	}
	words += "."

	if len(l.Plans) > 0 {
		var plans []string
		for _, plan := range slices.Sorted(maps.Keys(l.Plans)) {
			count := "unlimited"
			if l.Plans[plan] >= 0 {
				count = strconv.FormatInt(l.Plans[plan], 10)
			}
			plans = append(plans, "`"+plan+"` "+count)
		}
		words += " By plan: " + strings.Join(plans, ", ") + "."
	}
	if l.Quota {
		words += " A caller may have a count of its own."
	}
	if l.Cost != "" {
		words += " Each request costs `" + l.Cost + "`."
	}
	if l.Edge {
		words += " It refuses with a plain problem, without a ticket."
	}
	return words
}

func windowInWords(window time.Duration) string {
	switch {
	case window%time.Hour == 0:
		return counted(int64(window/time.Hour), "hour")
	case window%time.Minute == 0:
		return counted(int64(window/time.Minute), "minute")
	case window%time.Second == 0:
		return counted(int64(window/time.Second), "second")
	default:
		return strconv.FormatFloat(window.Seconds(), 'f', -1, 64) + " seconds"
	}
}

func counted(n int64, unit string) string {
	switch {
	case n < 0:
		return "unlimited " + unit + "s"
	case n == 1:
		return "1 " + unit
	default:
		return strconv.FormatInt(n, 10) + " " + unit + "s"
	}
}

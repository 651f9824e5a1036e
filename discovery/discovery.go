// Package discovery is what an x429 server says of itself.
package discovery

import "github.com/caddyx429/caddy-x429/ticket"

// Path is where a server publishes its Document.
const Path = "/.well-known/x429.json"

// Link is the value of the Link header that points to it.
const Link = "<" + Path + `>; rel="service-desc"`

const algorithm = "Ed25519"

// A Document gives clients the keys that verify a server's tickets.
type Document struct {
	Version      int      `json:"x429"`
	Issuer       string   `json:"issuer"`
	Docs         string   `json:"docs,omitempty"`
	Keys         []Key    `json:"keys"`
	PaymentModes []string `json:"paymentModes"`
	Headers      Headers  `json:"headers"`
}

// A Key is the public half of a signing key.
type Key struct {
	ID        string `json:"kid"`
	Algorithm string `json:"alg"`
	PublicKey string `json:"publicKey"`
}

// Headers names the request headers that the server reads.
type Headers struct {
	Ticket    string `json:"ticket"`
	ClientKey string `json:"clientKey"`
}

// New returns the document of a server with the given keys. docs may be empty.
func New(issuer, docs string, keys []*ticket.SigningKey, paymentModes []string) Document {
	d := Document{
		Version:      ticket.Version,
		Issuer:       issuer,
		Docs:         docs,
		PaymentModes: append([]string{}, paymentModes...),
		Headers:      Headers{ticket.HeaderTicket, ticket.HeaderClientKey},
	}
	for _, k := range keys {
		d.Keys = append(d.Keys, Key{k.ID(), algorithm, ticket.FormatPublicKey(k.Public())})
	}
	return d
}

package client

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"strconv"

	"github.com/gowebpki/jcs"

	"github.com/caddyx429/caddy-x429/ticket"
)

// An offer is the body of an x429 refusal.
type offer struct {
	Version  int               `json:"x429"`
	Ticket   json.RawMessage   `json:"ticket"`
	Reserved bool              `json:"reserved"`
	Upgrades []json.RawMessage `json:"upgrades"` // of which any may be of a kind unknown here

	ticket ticket.Ticket
	signed []byte // what its signature covers
	header string
}

// parseOffer is more lenient than a server is: a ticket may have members that
// are unknown here, as long as the signature covers them.
func parseOffer(body []byte) (*offer, error) {
	o := new(offer)
	if err := json.Unmarshal(body, o); err != nil || o.Version != ticket.Version {
		return nil, errors.Join(errors.New("not an offer of a known version"), err)
	}
	canonical, err := jcs.Transform(o.Ticket) // refuses repeated members
	var members map[string]json.RawMessage
	if err != nil || json.Unmarshal(canonical, &members) != nil || json.Unmarshal(canonical, &o.ticket) != nil {
		return nil, errors.New("the ticket is malformed")
	}
	delete(members, "sig")
	unsigned, _ := json.Marshal(members) // all of it was decoded just now
	if o.signed, err = jcs.Transform(unsigned); err != nil {
		return nil, err
	}
	o.header = base64.RawURLEncoding.EncodeToString(canonical)
	return o, nil
}

// verifiedOffer returns the offer in r, if its ticket is signed by the server that
// was asked and is for this very request.
func (x *exchange) verifiedOffer(r *refusal) (*offer, error) {
	if r.header.Get(ticket.HeaderVersion) != strconv.Itoa(ticket.Version) {
		return nil, errors.New("unknown version")
	}
	o, err := parseOffer(r.body)
	if err != nil {
		return nil, err
	}
	t := &o.ticket
	resource := cmp.Or(x.req.Method, "GET") + " " + cmp.Or(x.req.URL.EscapedPath(), "/")
	bind := ticket.Binding{Type: ticket.BindCaller, Value: t.Bind.Value}
	if len(x.clientKey) > 0 {
		bind = ticket.Binding{Type: ticket.BindClientKey, Value: x.clientKey[0]}
	}
	if t.Resource != resource || t.Bind != bind {
		return nil, errors.New("the ticket is for another request")
	}

	doc, err := x.transport.issuers.document(x.req, x.transport.base(), t.KeyID)
	if err != nil {
		return nil, err
	}
	if t.Issuer != doc.Issuer || !ticket.VerifySignature(doc.PublicKey(t.KeyID), o.signed, t.Sig) {
		return nil, errors.New("the ticket is not this server's")
	}
	return o, nil
}

// Package ticket is the x429 wire format: signed tickets, the keys that sign
// them, and the bodies of refusals.
//
// A ticket is a JSON object of eleven members. Its "sig" is the Ed25519
// signature of the other ten in the canonical form of RFC 8785. A client
// presents it as base64url in the X429-Ticket header, in any JSON spelling.
package ticket

import (
	"bytes"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"strings"
	"time"

	"github.com/gowebpki/jcs"
)

// Version is the version of the protocol.
const Version = 1

// The protocol's headers.
const (
	HeaderVersion     = "X429-Version"
	HeaderError       = "X429-Error"
	HeaderTicket      = "X429-Ticket"
	HeaderClientKey   = "X429-Client-Key"
	HeaderUpgrade     = "X429-Upgrade"
	HeaderMockPayment = "X429-Mock-Payment"
)

// The longest values of HeaderTicket and HeaderClientKey, in bytes.
const (
	MaxEncodedSize   = 4096
	MaxClientKeySize = 256
)

// ClassFree is the class of every ticket as issued.
const ClassFree = "free"

// The types of Binding.
const (
	BindClientKey = "client-key" // the value is the client's HeaderClientKey
	BindCaller    = "caller"     // the value means something only to the issuer
)

// A Ticket lets one request in between NotBefore and NotAfter.
type Ticket struct {
	ID        string    `json:"id"`
	KeyID     string    `json:"kid"`
	Issuer    string    `json:"issuer"`
	Resource  string    `json:"resource"` // method and path: "GET /v1/infer"
	Scope     string    `json:"scope"`
	Class     string    `json:"class"`
	Bind      Binding   `json:"bind"`
	NotBefore Timestamp `json:"notBefore"`
	NotAfter  Timestamp `json:"notAfter"`
	Nonce     string    `json:"nonce"`
	Sig       string    `json:"sig"`
}

// A Binding says who may present a ticket.
type Binding struct {
	Type  string `json:"type"`
	Value string `json:"value"`
}

// A Timestamp is an RFC 3339 time. It stays text because the signature covers
// its spelling.
type Timestamp string

// NewTimestamp returns t in UTC with milliseconds.
func NewTimestamp(t time.Time) Timestamp {
	// Only the plain RFC 3339 layout is quick to format.
	text, ms := t.UTC().AppendFormat(make([]byte, 0, 32), time.RFC3339), t.Nanosecond()/1e6
	return Timestamp(append(text[:len(text)-1], '.', byte('0'+ms/100), byte('0'+ms/10%10), byte('0'+ms%10), 'Z'))
}

// Time returns the zero time if ts is invalid, as it never is in a ticket
// from Decode.
func (ts Timestamp) Time() time.Time {
	t, _ := time.Parse(time.RFC3339, string(ts))
	return t
}

// Sign sets the ticket's KeyID and Sig.
func (t *Ticket) Sign(key *SigningKey) { t.appendSigning(nil, key) }

// appendSigning signs the ticket and appends its JSON, most of which it has to
// write anyway, to the empty b.
func (t *Ticket) appendSigning(b []byte, key *SigningKey) []byte {
	t.KeyID = key.ID()
	b = t.appendUnsigned(b)
	t.Sig = Signature(key.private, append(b, '}'))
	return t.appendSig(b)
}

// SignedBy reports whether Sig is the signature of the ticket by key.
func (t *Ticket) SignedBy(key ed25519.PublicKey) bool {
	return VerifySignature(key, t.SignedBytes(), t.Sig)
}

// Encode returns the ticket as a value for HeaderTicket.
func (t *Ticket) Encode() string { return base64.RawURLEncoding.EncodeToString(t.JSON()) }

// Decode reads a value of HeaderTicket. It checks the shape of the ticket, not
// its signature. An error is a *Rejection with the code Malformed.
func Decode(header string) (*Ticket, error) {
	s := new(Signed)
	if _, err := s.decode(header, nil); err != nil {
		return nil, err
	}
	return &s.Ticket, nil
}

// decode is Decode into s. It returns the canonical form, in room if that is enough.
func (s *Signed) decode(header string, room []byte) ([]byte, error) {
	if len(header) > MaxEncodedSize {
		return nil, &Rejection{Malformed, "The ticket is over 4 KiB."}
	}
	raw, err := appendBase64Decoded(room, header)
	if err != nil {
		return nil, &Rejection{Malformed, "The ticket is not base64url."}
	}
	if s.json = string(raw); !s.readPlain(s.json) {
		if raw, err = s.readAnySpelling(raw); err != nil {
			return nil, err
		}
		s.json = string(raw)
	}
	if s.notBefore, s.notAfter = s.NotBefore.Time(), s.NotAfter.Time(); s.notBefore.IsZero() || s.notAfter.IsZero() {
		return nil, &Rejection{Malformed, "The ticket's notBefore or notAfter is not an RFC 3339 time."}
	}
	return raw, nil
}

func (t *Ticket) readAnySpelling(raw []byte) (canonical []byte, err error) {
	*t = Ticket{}
	if json.Unmarshal(raw, t) != nil {
		return nil, &Rejection{Malformed, "The ticket is not a JSON object of the right shape."}
	}
	// encoding/json passes over members that are missing, unknown, repeated,
	// null or in another case. If writing t back gives the canonical form of
	// what was sent, there were none, and the signature covers all of it.
	written := t.JSON()
	if sent, err := jcs.Transform(raw); err != nil || !bytes.Equal(written, sent) {
		return nil, &Rejection{Malformed, "The ticket does not have exactly the eleven members that it was issued with."}
	}
	return written, nil
}

// strictBase64 refuses stray bits in the last character, so that a changed
// signature is never read as the same one.
var strictBase64 = base64.RawURLEncoding.Strict()

// DecodeBase64 reads base64url with or without padding.
func DecodeBase64(s string) ([]byte, error) { return appendBase64Decoded(nil, s) }

func appendBase64Decoded(b []byte, s string) ([]byte, error) {
	return strictBase64.AppendDecode(b, []byte(strings.TrimRight(s, "=")))
}

// encodeBase64 returns prefix, followed by raw in base64url.
func encodeBase64(prefix string, raw []byte) string {
	return string(base64.RawURLEncoding.AppendEncode(append(make([]byte, 0, 96), prefix...), raw))
}

package ticket

import (
	"strings"
	"unicode/utf8"
)

// JSON returns the whole ticket in canonical form.
func (t *Ticket) JSON() []byte { return t.appendSig(t.appendUnsigned(make([]byte, 0, 640))) }

// SignedBytes returns what the signature covers: the canonical form of the
// ticket without "sig".
func (t *Ticket) SignedBytes() []byte {
	return append(t.appendUnsigned(make([]byte, 0, 512)), '}')
}

// A ticket holds only strings under fixed names, so RFC 8785 comes down to this
// order and appendString. A property test holds both equal to package jcs.
var leads = [...]string{
	`{"bind":{"type":`, `,"value":`, `},"class":`, `,"id":`, `,"issuer":`, `,"kid":`, `,"nonce":`,
	`,"notAfter":`, `,"notBefore":`, `,"resource":`, `,"scope":`, sigLead,
}

const sigLead = `,"sig":`

// values returns the string that follows each of the leads.
func (t *Ticket) values() [len(leads)]*string {
	return [...]*string{
		&t.Bind.Type, &t.Bind.Value, &t.Class, &t.ID, &t.Issuer, &t.KeyID, &t.Nonce,
		(*string)(&t.NotAfter), (*string)(&t.NotBefore), &t.Resource, &t.Scope, &t.Sig,
	}
}

// appendUnsigned writes an open object with all members but "sig", which sorts last.
func (t *Ticket) appendUnsigned(b []byte) []byte {
	values := t.values()
	for i, lead := range leads[:len(leads)-1] {
		b = appendMember(b, lead, *values[i])
	}
	return b
}

// appendSig completes what appendUnsigned wrote.
func (t *Ticket) appendSig(b []byte) []byte { return append(appendMember(b, sigLead, t.Sig), '}') }

// readPlain reads a ticket in canonical form whose strings are all literal, which
// is how nearly every one comes back. It reports false for any other text.
func (t *Ticket) readPlain(json string) bool {
	for i, value := range t.values() {
		rest, ok := strings.CutPrefix(json, leads[i])
		if !ok || !strings.HasPrefix(rest, `"`) {
			return false
		}
		end := 1 + literalPrefix(rest[1:])
		if json, ok = strings.CutPrefix(rest[end:], `"`); !ok {
			return false
		}
		*value = rest[1:end]
	}
	return json == "}"
}

// appendMember writes lead as it is, and then value as a JSON string.
func appendMember(b []byte, lead, value string) []byte {
	return appendString(append(b, lead...), value)
}

// literal holds the bytes that stand for themselves in a string.
var literal = func() (is [256]bool) {
	for c := ' '; c < utf8.RuneSelf; c++ {
		is[c] = c != '"' && c != '\\'
	}
	return is
}()

// literalPrefix returns how many of those s starts with.
func literalPrefix(s string) int {
	for i := range len(s) {
		if !literal[s[i]] {
			return i
		}
	}
	return len(s)
}

// appendString writes s as RFC 8785 spells a string. Bytes that are not UTF-8
// become U+FFFD.
func appendString(b []byte, s string) []byte {
	const hex = "0123456789abcdef"
	b = append(b, '"')
	plain := literalPrefix(s)
	b = append(b, s[:plain]...)
	for _, r := range s[plain:] {
		switch {
		case r == '"', r == '\\':
			b = append(b, '\\', byte(r))
		case r >= '\b' && r <= '\r' && r != '\v':
			b = append(b, '\\', "btn-fr"[r-'\b'])
		case r < ' ':
			b = append(b, '\\', 'u', '0', '0', hex[r>>4], hex[r&0xf])
		default:
			b = utf8.AppendRune(b, r)
		}
	}
	return append(b, '"')
}

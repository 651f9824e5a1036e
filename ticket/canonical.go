package ticket

import "unicode/utf8"

// JSON returns the whole ticket in canonical form.
func (t *Ticket) JSON() []byte { return t.appendSig(t.appendUnsigned(make([]byte, 0, 640))) }

// SignedBytes returns what the signature covers: the canonical form of the
// ticket without "sig".
func (t *Ticket) SignedBytes() []byte {
	return append(t.appendUnsigned(make([]byte, 0, 512)), '}')
}

// appendUnsigned writes an open object with all members but "sig", which sorts
// last. A ticket holds only strings under fixed names, so RFC 8785 comes down
// to this order and appendString. A property test holds both equal to package jcs.
func (t *Ticket) appendUnsigned(b []byte) []byte {
	b = appendMember(b, `{"bind":{"type":`, t.Bind.Type)
	b = appendMember(b, `,"value":`, t.Bind.Value)
	b = appendMember(b, `},"class":`, t.Class)
	b = appendMember(b, `,"id":`, t.ID)
	b = appendMember(b, `,"issuer":`, t.Issuer)
	b = appendMember(b, `,"kid":`, t.KeyID)
	b = appendMember(b, `,"nonce":`, t.Nonce)
	b = appendMember(b, `,"notAfter":`, string(t.NotAfter))
	b = appendMember(b, `,"notBefore":`, string(t.NotBefore))
	b = appendMember(b, `,"resource":`, t.Resource)
	return appendMember(b, `,"scope":`, t.Scope)
}

// appendSig completes what appendUnsigned wrote.
func (t *Ticket) appendSig(b []byte) []byte { return append(appendMember(b, `,"sig":`, t.Sig), '}') }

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

// appendString writes s as RFC 8785 spells a string. Bytes that are not UTF-8
// become U+FFFD.
func appendString(b []byte, s string) []byte {
	const hex = "0123456789abcdef"
	b = append(b, '"')
	plain := 0
	for plain < len(s) && literal[s[plain]] {
		plain++
	}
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

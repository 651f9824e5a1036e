package ticket

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/gowebpki/jcs"
)

type vectors struct {
	KeyID      string `json:"kid"`
	PrivateKey string
	PublicKey  string
	Valid      []struct {
		Name, Signed, Header string
		Ticket               Ticket
	}
	Invalid []struct {
		Name, Header string
		Error        Code
	}
}

func loadVectors(t testing.TB) (v vectors, key *SigningKey) {
	t.Helper()
	file, err := os.ReadFile("testdata/vectors.json")
	if err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(file, &v); err != nil {
		t.Fatal(err)
	}
	private, err := ParsePrivateKey([]byte(v.PrivateKey))
	if err != nil || len(v.Valid) == 0 || len(v.Invalid) == 0 {
		t.Fatalf("the vectors are incomplete: %v", err)
	}
	return v, NewSigningKey(v.KeyID, private)
}

func codeOf(err error) Code {
	if r, ok := errors.AsType[*Rejection](err); ok {
		return r.Code
	}
	return ""
}

func TestVectors(t *testing.T) {
	v, key := loadVectors(t)
	if got := FormatPublicKey(key.Public()); got != v.PublicKey {
		t.Errorf("the public key is %s, want %s", got, v.PublicKey)
	}
	for _, c := range v.Valid {
		t.Run(c.Name, func(t *testing.T) {
			got, err := NewIssuer(key).Verify(c.Header)
			if err != nil || got.Ticket != c.Ticket {
				t.Fatalf("got %+v, %v; want %+v", got, err, c.Ticket)
			}
			if signed := string(got.SignedBytes()); signed != c.Signed {
				t.Errorf("the signature covers %s, want %s", signed, c.Signed)
			}
			again := c.Ticket
			if again.Sign(key); again != c.Ticket {
				t.Errorf("signing again gives %s, want %s", again.Sig, c.Ticket.Sig)
			}
		})
	}
	for _, c := range v.Invalid {
		t.Run(c.Name, func(t *testing.T) {
			if _, err := NewIssuer(key).Verify(c.Header); codeOf(err) != c.Error {
				t.Errorf("got %v, want %s", err, c.Error)
			}
		})
	}
}

func TestCanonicalFormIsThatOfJCS(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	text := func() string {
		var b []byte
		for range rng.IntN(12) {
			if limit := []int32{0x20, 0x80, 0x3000, 0x11_0000, 0}[rng.IntN(5)]; limit > 0 {
				b = append(b, string(rng.Int32N(limit))...)
			} else {
				b = append(b, byte(rng.Uint32()))
			}
		}
		return string(b)
	}
	for range 3000 {
		ticket := Ticket{
			text(), text(), text(), text(), text(), text(), Binding{text(), text()},
			Timestamp(text()), Timestamp(text()), text(), text(),
		}
		plain, _ := json.Marshal(ticket)
		want, err := jcs.Transform(plain)
		if got := ticket.JSON(); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("got  %s\nwant %s (%v)", got, want, err)
		}
	}
}

func TestPlainReadingIsThatOfJCS(t *testing.T) {
	v, _ := loadVectors(t)
	rng, read := rand.New(rand.NewPCG(3, 4)), 0
	for range 5000 {
		raw := v.Valid[rng.IntN(len(v.Valid))].Ticket.JSON()
		for range rng.IntN(3) {
			const marks = "\"\\,:{} a\n\x7f\xc3"
			at := rng.IntN(len(raw))
			raw = slices.Replace(raw, at, at+rng.IntN(2), []byte{marks[rng.IntN(len(marks))]}[:rng.IntN(2)]...)
		}
		var quick, slow Ticket
		if !quick.readPlain(string(raw)) {
			continue
		}
		read++
		if canonical, err := slow.readAnySpelling(raw); err != nil || !bytes.Equal(canonical, raw) || quick != slow {
			t.Fatalf("%s reads as %+v, want %+v (%v)", raw, quick, slow, err)
		}
	}
	if read < 1000 {
		t.Errorf("only %d tickets were read as plain", read)
	}
}

// Whatever decodes has the canonical form of the ticket that it decodes to, so
// nothing can ride along unsigned.
func FuzzDecode(f *testing.F) {
	v, _ := loadVectors(f)
	add := func(header string) {
		raw, _ := DecodeBase64(header)
		f.Add(raw)
	}
	for _, c := range v.Valid {
		add(c.Header)
	}
	for _, c := range v.Invalid {
		add(c.Header)
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		ticket, err := Decode(base64.RawURLEncoding.EncodeToString(raw))
		if err != nil {
			return
		}
		if canonical, err := jcs.Transform(raw); err != nil || !bytes.Equal(canonical, ticket.JSON()) {
			t.Errorf("%s decodes to %s", raw, ticket.JSON())
		}
		parseNonce(ticket.Nonce)
	})
}

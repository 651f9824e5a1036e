package ticket

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func TestKeyFilesAsPeopleSaveThem(t *testing.T) {
	file, err := GenerateKeyFile()
	if err != nil {
		t.Fatal(err)
	}
	want, _ := ParsePrivateKey(file)
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(file)
	for name, text := range map[string]string{
		"CRLF and a BOM": "\ufeff" + strings.ReplaceAll(string(file), "\n", "\r\n"),
		"blank lines":    "\n\n  " + string(file) + "\n \n",
		"a comment":      "# signs tickets\n" + string(file),
		"UTF-16":         string(utf16),
		"a seed":         encodeBase64(ed25519Prefix, want.Seed()) + "\n",
		"a padded seed":  "ed25519:" + base64.URLEncoding.EncodeToString(want.Seed()),
	} {
		if got, err := ParsePrivateKey([]byte(text)); err != nil || !got.Equal(want) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestWrongKeyIsNamedButNeverQuoted(t *testing.T) {
	block := func(kind string, der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	pkcs8 := func(key any, _ error) string {
		der, _ := x509.MarshalPKCS8PrivateKey(key)
		return block("PRIVATE KEY", der)
	}
	for _, c := range []struct{ file, cause string }{
		{" \n", "empty"},
		{"secret", "neither PEM nor"},
		{"ed25519:secret", "32-byte seed"},
		{block("PUBLIC KEY", nil), "public key"},
		{block("ENCRYPTED PRIVATE KEY", nil), "passphrase"},
		{block("OPENSSH PRIVATE KEY", nil), "OPENSSH"},
		{block("PRIVATE KEY", []byte("secret")), "not valid PKCS#8"},
		{pkcs8(rsa.GenerateKey(rand.Reader, 1024)), "an RSA key"},
		{pkcs8(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), "an ECDSA key"},
	} {
		_, err := ParsePrivateKey([]byte(c.file))
		if msg := fmt.Sprint(err); !strings.Contains(msg, c.cause) || !strings.Contains(msg, "openssl genpkey") || strings.Contains(msg, "secret") {
			t.Errorf("got %q, want %q", msg, c.cause)
		}
	}
}

func FuzzParsePrivateKey(f *testing.F) {
	v, _ := loadVectors(f)
	file, _ := GenerateKeyFile()
	f.Add(file)
	f.Add([]byte(v.PrivateKey))
	f.Fuzz(func(t *testing.T, file []byte) {
		private, err := ParsePrivateKey(file)
		if err != nil {
			return
		}
		ticket, key := new(Ticket), NewSigningKey("", private)
		if ticket.Sign(key); !ticket.SignedBy(key.Public()) {
			t.Error("a key that was accepted cannot sign")
		}
	})
}

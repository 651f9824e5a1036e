package ticket

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/caddyx429/caddy-x429/internal/mac"
)

const ed25519Prefix = "ed25519:"

// A SigningKey is an issuer's private key and its ID. It prints as its ID.
type SigningKey struct {
	id      string
	private ed25519.PrivateKey

	// digests stand in for callers and buckets in a ticket. They are keyed because
	// addresses and user names are few enough to try them all.
	digests *mac.Key
}

// NewSigningKey gives private an ID. If id is empty, one is derived from the
// public key.
func NewSigningKey(id string, private ed25519.PrivateKey) *SigningKey {
	secret := mac.NewKey(private.Seed()).Sum("x429 digest key", [16]byte{}, "")
	k := &SigningKey{id: id, private: private, digests: mac.NewKey(secret[:])}
	if id == "" {
		sum := sha256.Sum256(k.Public())
		k.id = fmt.Sprintf("key-%x", sum[:6])
	}
	return k
}

// ID returns the "kid" of the tickets that k signs.
func (k *SigningKey) ID() string { return k.id }

func (k *SigningKey) String() string { return k.id }

// Public returns the key that verifies those tickets.
func (k *SigningKey) Public() ed25519.PublicKey { return k.private.Public().(ed25519.PublicKey) }

// signed reports whether k signed t. Ed25519 is deterministic, so signing again
// settles that, in less than half the time that verifying takes.
func (k *SigningKey) signed(t *Ticket) bool {
	sig, ok := decodeEd25519(t.Sig, ed25519.SignatureSize)
	return ok && subtle.ConstantTimeCompare(sig, ed25519.Sign(k.private, t.SignedBytes())) == 1
}

// GenerateKeyFile returns a new private key as PKCS#8 PEM.
func GenerateKeyFile() ([]byte, error) {
	_, private, err := ed25519.GenerateKey(rand.Reader)
	if err != nil {
		return nil, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(private)
	if err != nil {
		return nil, err
	}
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), nil
}

// ParsePrivateKey reads a key file: PKCS#8 PEM, or "ed25519:" and the seed in
// base64url. Its errors never quote the input.
func ParsePrivateKey(file []byte) (ed25519.PrivateKey, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), file)
	if err == nil {
		var key ed25519.PrivateKey
		if key, err = parsePrivateKey(bytes.TrimSpace(text)); err == nil {
			return key, nil
		}
	}
	return nil, fmt.Errorf("%w; make a key with: openssl genpkey -algorithm ed25519", err)
}

func parsePrivateKey(text []byte) (ed25519.PrivateKey, error) {
	if bytes.HasPrefix(text, []byte(ed25519Prefix)) {
		seed, ok := decodeEd25519(string(text), ed25519.SeedSize)
		if !ok {
			return nil, errors.New(`"ed25519:" must be followed by the 32-byte seed in base64url`)
		}
		return ed25519.NewKeyFromSeed(seed), nil
	}

	block, _ := pem.Decode(text)
	switch {
	case len(text) == 0:
		return nil, errors.New("the key is empty")
	case block == nil:
		return nil, errors.New(`the key is neither PEM nor "ed25519:" and a seed`)
	case strings.HasSuffix(block.Type, "PUBLIC KEY"), block.Type == "CERTIFICATE":
		return nil, errors.New("this is a public key, and signing needs the private one")
	case block.Type == "ENCRYPTED PRIVATE KEY":
		return nil, errors.New("the key is encrypted, and must have no passphrase")
	case block.Type != "PRIVATE KEY":
		return nil, fmt.Errorf("the PEM block is of type %.30q, not an Ed25519 key in PKCS#8", block.Type)
	}
	parsed, err := x509.ParsePKCS8PrivateKey(block.Bytes)
	if err != nil {
		return nil, errors.New("the PEM block is not valid PKCS#8")
	}
	key, ok := parsed.(ed25519.PrivateKey)
	if !ok {
		algorithm, _, _ := strings.Cut(fmt.Sprintf("%T", parsed)[1:], ".")
		return nil, fmt.Errorf("this is an %s key, not an Ed25519 one", strings.ToUpper(algorithm))
	}
	return key, nil
}

// FormatPublicKey returns key as the discovery document lists it.
func FormatPublicKey(key ed25519.PublicKey) string { return encodeBase64(ed25519Prefix, key) }

// ParsePublicKey reverses FormatPublicKey.
func ParsePublicKey(s string) (ed25519.PublicKey, bool) {
	if key, ok := decodeEd25519(s, ed25519.PublicKeySize); ok {
		return key, true
	}
	return nil, false
}

// Signature signs message, in the form that a "sig" member takes.
func Signature(key ed25519.PrivateKey, message []byte) string {
	return encodeBase64(ed25519Prefix, ed25519.Sign(key, message))
}

// VerifySignature reports whether sig is the Signature of message by key.
func VerifySignature(key ed25519.PublicKey, message []byte, sig string) bool {
	raw, ok := decodeEd25519(sig, ed25519.SignatureSize)
	return ok && len(key) == ed25519.PublicKeySize && ed25519.Verify(key, message, raw)
}

func decodeEd25519(s string, size int) ([]byte, bool) {
	text, ok := strings.CutPrefix(s, ed25519Prefix)
	raw, err := DecodeBase64(text)
	return raw, ok && err == nil && len(raw) == size
}

package x429

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddyx429/caddy-x429/ticket"
)

const (
	storedKeyPath = "x429/signing.key"
	keyUsage      = "key <kid> <file or {env.NAME}>"
)

var (
	kidSyntax    = regexp.MustCompile(`^[\w.-]{1,64}$`)
	envReference = regexp.MustCompile(`^\{env\.([^{}]+)\}$`)
	bareKey      = regexp.MustCompile(`^[\w+/-]{43}=?$|^MC4CAQAwBQYDK2Vw`) // a seed, or the body of a PEM file
)

// Key says where to find a signing key. The key itself never goes into the
// config, which the admin API shows and Caddy saves.
type Key struct {
	// The ID that tickets and the discovery document carry.
	ID string `json:"kid"`

	// The path of a key file, or `{env.NAME}` for a variable that holds the
	// same: PKCS#8 PEM, or `ed25519:` and the seed in base64url.
	Source string `json:"source"`
}

// checkKeys quotes nothing that may be a key put in the wrong place.
func checkKeys(keys []Key) error {
	seen := map[string]bool{}
	for _, k := range keys {
		switch {
		case looksLikeKey(k.ID) || looksLikeKey(k.Source):
			return fmt.Errorf("a private key must not be written into the config, where the admin API would show it; write %s", keyUsage)
		case !kidSyntax.MatchString(k.ID):
			return fmt.Errorf("a kid is 1 to 64 letters, digits, '_', '.' and '-'; write %s", keyUsage)
		case k.Source == "":
			return fmt.Errorf("key %q has no source; write %s", k.ID, keyUsage)
		case seen[k.ID]:
			return fmt.Errorf("key %q is given twice; each key needs a kid of its own", k.ID)
		}
		seen[k.ID] = true
	}
	return nil
}

func looksLikeKey(s string) bool {
	if strings.Contains(s, "ed25519:") || strings.Contains(s, "-----BEGIN") {
		return true
	}
	_, err := os.Stat(s)
	return err != nil && bareKey.MatchString(s)
}

// loadKeys returns the keys configured or else the one generated earlier, if any.
func loadKeys(ctx caddy.Context, configured []Key) ([]*ticket.SigningKey, error) {
	if len(configured) == 0 {
		key, err := loadStoredKey(ctx)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, nil
		}
		return []*ticket.SigningKey{key}, err
	}
	if err := checkKeys(configured); err != nil {
		return nil, err
	}
	keys := make([]*ticket.SigningKey, len(configured))
	for i, k := range configured {
		file, err := k.read()
		if err != nil {
			return nil, fmt.Errorf("key %q: %w", k.ID, err)
		}
		private, err := ticket.ParsePrivateKey(file)
		if err != nil {
			return nil, fmt.Errorf("key %q in %s: %w", k.ID, k.Source, err)
		}
		keys[i] = ticket.NewSigningKey(k.ID, private)
	}
	return keys, nil
}

func (k Key) read() ([]byte, error) {
	if m := envReference.FindStringSubmatch(k.Source); m != nil {
		value, ok := os.LookupEnv(m[1])
		if !ok {
			return nil, fmt.Errorf("the environment variable %s is not set", m[1])
		}
		return []byte(value), nil
	}
	// The path is not expanded: {file.*} would turn it into the key itself, and
	// so put that into the error.
	return os.ReadFile(k.Source)
}

func loadStoredKey(ctx caddy.Context) (*ticket.SigningKey, error) {
	file, err := ctx.Storage().Load(ctx, storedKeyPath)
	if err != nil {
		return nil, fmt.Errorf("reading %s from storage: %w", storedKeyPath, err)
	}
	private, err := ticket.ParsePrivateKey(file)
	if err != nil {
		return nil, fmt.Errorf("%s in storage is damaged (delete it to have a new one made): %w", storedKeyPath, err)
	}
	return ticket.NewSigningKey("", private), nil
}

// generateStoredKey makes the key, unless another Caddy on the same storage is
// first.
func generateStoredKey(ctx caddy.Context) (*ticket.SigningKey, error) {
	failed := func(err error) (*ticket.SigningKey, error) {
		return nil, fmt.Errorf("saving a new signing key: %w; make Caddy's storage writable, or set the global option x429 { %s }", err, keyUsage)
	}
	storage := ctx.Storage()
	locking, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	if err := storage.Lock(locking, storedKeyPath); err != nil {
		return failed(err)
	}
	defer func() { _ = storage.Unlock(ctx, storedKeyPath) }() // a lock left behind goes stale

	if key, err := loadStoredKey(ctx); !errors.Is(err, fs.ErrNotExist) {
		return key, err
	}
	file, err := ticket.GenerateKeyFile()
	if err != nil {
		return failed(err)
	}
	if err := storage.Store(ctx, storedKeyPath, file); err != nil {
		return failed(err)
	}
	return loadStoredKey(ctx)
}

// expandSecret fills in {env.*} and {file.*} placeholders, and never quotes the result.
func expandSecret(option, value string) (string, error) {
	expanded, err := caddy.NewReplacer().ReplaceOrErr(value, true, true)
	if err != nil {
		return "", fmt.Errorf("%s: %w", option, err)
	}
	return strings.TrimSpace(expanded), nil
}

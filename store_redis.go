package x429

import (
	"cmp"
	"errors"
	"regexp"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"

	"github.com/caddyx429/caddy-x429/limiter"
	"github.com/caddyx429/caddy-x429/limiter/redis"
)

var (
	prefixSyntax = regexp.MustCompile(`^[\w.:/-]{0,64}$`)
	fallbacks    = map[string]redis.Fallback{"": redis.Local, "local": redis.Local, "allow": redis.Allow, "deny": redis.Deny}
)

// RedisStore shares counts, places and tickets between Caddy processes through
// Redis or Valkey: standalone, Sentinel or Cluster.
type RedisStore struct {
	// A `redis://`, `rediss://` or `unix://` URL. Write `{env.NAME}` to keep a
	// password out of the config.
	URL string `json:"url"`

	// Starts every key. Processes with one prefix share their state.
	// Default: `x429`.
	Prefix string `json:"prefix,omitempty"`

	// The longest that a request waits for Redis. Default: 100ms.
	Timeout caddy.Duration `json:"timeout,omitempty"`

	// What to do while Redis is out of reach: limit on each node alone
	// (`local`), admit all (`allow`), or answer 503 (`deny`). Default: `local`.
	OnError string `json:"on_error,omitempty"`

	key    redisKey
	client *redis.Client
}

type redisKey struct{ url, prefix string }

// CaddyModule returns the Caddy module information.
func (*RedisStore) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "x429.stores.redis", New: func() caddy.Module { return new(RedisStore) }}
}

func (s *RedisStore) check() error {
	if _, ok := fallbacks[s.OnError]; !ok {
		return errors.New("write on_error local, on_error allow or on_error deny")
	}
	if !prefixSyntax.MatchString(s.Prefix) {
		return errors.New("a prefix is up to 64 letters, digits and any of _.:/-, like prefix x429:eu")
	}
	if s.Timeout < 0 {
		return errors.New("timeout must be above zero, like timeout 100ms")
	}
	if strings.Contains(s.URL, "{") {
		return nil // it is read when the config is loaded
	}
	return redis.CheckURL(s.URL)
}

// Provision takes over the running config's connection, if there is one. It
// does not need Redis to be up.
func (s *RedisStore) Provision(caddy.Context) error {
	if err := s.check(); err != nil {
		return err
	}
	url, err := expandSecret("url", s.URL)
	if err != nil {
		return err
	}
	if err := redis.CheckURL(url); err != nil {
		return err
	}
	s.key = redisKey{url, cmp.Or(s.Prefix, "x429")}
	pooled, _, _ := pool.LoadOrNew(s.key, func() (caddy.Destructor, error) {
		return pooledRedis{redis.NewClient(url, s.key.prefix, logRedis)}, nil
	})
	s.client = pooled.(pooledRedis).Client
	return nil
}

// logRedis uses the current log, since a client outlives the config that made it.
func logRedis(event redis.Event, cause error) {
	logger := caddy.Log().Named("x429.stores.redis")
	switch event {
	case redis.Up:
		logger.Info("Redis is reachable")
	case redis.Down:
		logger.Error("Redis is out of reach; on_error applies until it is back", zap.Error(cause))
	case redis.MayEvict:
		logger.Warn("Redis may evict keys, which would reset counts; set maxmemory-policy noeviction")
	}
}

// Cleanup implements caddy.CleanerUpper.
func (s *RedisStore) Cleanup() error {
	if s.client == nil {
		return nil
	}
	return release(s.key)
}

// Store implements StoreModule.
func (s *RedisStore) Store() limiter.Store {
	return s.client.Store(s.timeout(), fallbacks[s.OnError])
}

func (s *RedisStore) timeout() time.Duration {
	return cmp.Or(time.Duration(s.Timeout), 100*time.Millisecond)
}

// Shared implements StoreModule.
func (*RedisStore) Shared() bool { return true }

// Open implements StoreModule.
func (s *RedisStore) Open() { s.client.Open(s.timeout()) }

type pooledRedis struct{ *redis.Client }

func (p pooledRedis) Destruct() error {
	p.Close()
	return nil
}

var (
	_ StoreModule        = (*RedisStore)(nil)
	_ caddy.Provisioner  = (*RedisStore)(nil)
	_ caddy.CleanerUpper = (*RedisStore)(nil)
)

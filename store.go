package x429

import (
	"context"
	"errors"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddyx429/caddy-x429/limiter"
)

const defaultMaxKeys = 2_000_000

// A StoreModule is a Caddy module in the namespace x429.stores.
type StoreModule interface {
	// Store is called once the module is provisioned.
	Store() limiter.Store
}

// MemoryStore keeps counts and places in this process. They survive reloads.
type MemoryStore struct {
	// The most buckets, places and remembered callers to hold. A full store
	// books no places, and drops little-used buckets to make room for new
	// ones. Default: 2,000,000.
	MaxKeys int `json:"max_keys,omitempty"`

	memory *limiter.Memory
}

// CaddyModule returns the Caddy module information.
func (*MemoryStore) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "x429.stores.memory", New: func() caddy.Module { return new(MemoryStore) }}
}

// Provision takes over the state of the running config, if there is one.
func (s *MemoryStore) Provision(caddy.Context) error {
	if s.MaxKeys < 0 {
		return errors.New("max_keys must be a whole number above 0, like 2000000")
	}
	if s.MaxKeys == 0 {
		s.MaxKeys = defaultMaxKeys
	}
	s.memory = acquireMemory("store").WithMaxKeys(s.MaxKeys)
	return nil
}

// Cleanup implements caddy.CleanerUpper.
func (s *MemoryStore) Cleanup() error {
	// Caddy calls this after a failed Provision too. Releasing what was never
	// acquired would destroy the running config's state.
	if s.memory == nil {
		return nil
	}
	return releaseMemory("store")
}

// Store implements StoreModule.
func (s *MemoryStore) Store() limiter.Store { return s.memory }

// memories outlive any one config. They hold no configuration, so a reload
// that fails leaves no trace in them.
var memories = caddy.NewUsagePool()

// A sweptMemory is a memory store and the goroutine that sweeps it.
type sweptMemory struct {
	*limiter.Memory
	stop context.CancelFunc
}

func acquireMemory(name string) *limiter.Memory {
	pooled, _, _ := memories.LoadOrNew(name, func() (caddy.Destructor, error) {
		ctx, stop := context.WithCancel(context.Background())
		m := &sweptMemory{limiter.NewMemory(time.Now(), defaultMaxKeys), stop}
		go m.sweep(ctx)
		return m, nil
	})
	return pooled.(*sweptMemory).Memory
}

func releaseMemory(name string) error {
	_, err := memories.Delete(name)
	return err
}

func (m *sweptMemory) sweep(ctx context.Context) {
	for tick := time.Tick(time.Second); ; {
		select {
		case now := <-tick:
			m.Sweep(now)
		case <-ctx.Done():
			return
		}
	}
}

// Destruct implements caddy.Destructor.
func (m *sweptMemory) Destruct() error {
	m.stop()
	return nil
}

var (
	_ StoreModule        = (*MemoryStore)(nil)
	_ caddy.Provisioner  = (*MemoryStore)(nil)
	_ caddy.CleanerUpper = (*MemoryStore)(nil)
)

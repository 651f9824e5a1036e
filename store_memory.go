package x429

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"sync"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/certmagic"
	"go.uber.org/zap"

	"github.com/caddyx429/caddy-x429/limiter"
)

const saveInterval = 30 * time.Second

// MemoryStore keeps counts and places in this process. They survive reloads and
// graceful restarts.
type MemoryStore struct {
	// The most buckets, places and remembered callers to hold. A full store
	// books no places, and drops little-used buckets to make room for new
	// ones. Default: 2,000,000.
	MaxKeys int `json:"max_keys,omitempty"`

	// Where the state is saved, or `off`. Each Caddy process needs its own.
	// Default: `x429/state` in Caddy's file storage, or else its data directory.
	StateFile string `json:"state_file,omitempty"`

	kept *keptMemory
}

// CaddyModule returns the Caddy module information.
func (*MemoryStore) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "x429.stores.memory", New: func() caddy.Module { return new(MemoryStore) }}
}

// Provision takes over the state of the running config, if there is one.
func (s *MemoryStore) Provision(ctx caddy.Context) error {
	if s.MaxKeys < 0 {
		return errors.New("max_keys must be a whole number above 0, like 2000000")
	}
	dir := caddy.AppDataDir()
	if storage, ok := ctx.Storage().(*certmagic.FileStorage); ok {
		dir = storage.Path
	}
	file := limiter.StateFile(cmp.Or(s.StateFile, filepath.Join(dir, "x429", "state")))
	if file == "off" {
		file = ""
	}
	s.kept = acquireMemory(file, file, ctx.Logger())
	return nil
}

// Cleanup implements caddy.CleanerUpper.
func (s *MemoryStore) Cleanup() error {
	if s.kept == nil {
		return nil
	}
	return release(s.kept.file)
}

// Store implements StoreModule.
func (s *MemoryStore) Store() limiter.Store {
	return s.kept.WithMaxKeys(cmp.Or(s.MaxKeys, limiter.DefaultMaxKeys))
}

// Shared implements StoreModule.
func (*MemoryStore) Shared() bool { return false }

// Open implements StoreModule.
func (s *MemoryStore) Open() { s.kept.open() }

// A keptMemory is a memory store with the goroutines that sweep and save it.
type keptMemory struct {
	*limiter.Memory
	file   limiter.StateFile // may be empty
	logger *zap.Logger

	ctx     context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup
	opening sync.Once
	loaded  bool
}

// acquireMemory returns the pool's memory store under key. It needs a logger if
// it has a file.
func acquireMemory(key any, file limiter.StateFile, logger *zap.Logger) *keptMemory {
	pooled, _, _ := pool.LoadOrNew(key, func() (caddy.Destructor, error) {
		m := &keptMemory{Memory: limiter.NewMemory(time.Now(), limiter.DefaultMaxKeys), file: file, logger: logger}
		m.ctx, m.stop = context.WithCancel(context.Background())
		if file == "" {
			m.open()
		}
		return m, nil
	})
	return pooled.(*keptMemory)
}

func (m *keptMemory) open() {
	m.opening.Do(func() {
		if m.file != "" {
			m.load()
		}
		m.workers.Go(func() { m.SweepUntil(m.ctx) })
	})
}

func (m *keptMemory) load() {
	m.loaded = true
	switch tickets, err := m.file.Load(m.Memory, time.Now()); {
	case err != nil:
		m.logger.Error("the state file cannot be read, so counts start afresh", zap.Error(err))
	case m.Len() > 0 && tickets:
		m.logger.Info("restored counts and tickets", zap.Int("entries", m.Len()))
	case m.Len() > 0:
		m.logger.Warn("restored counts after an unclean stop; earlier tickets are void", zap.Int("entries", m.Len()))
	}
	m.workers.Go(m.saveRegularly)
}

func (m *keptMemory) saveRegularly() {
	// The log of the config that made this store is closed with that config.
	logger := func() *zap.Logger { return caddy.Log().Named("x429.stores.memory") }
	failing, empty := false, m.Len() == 0
	for tick := time.Tick(saveInterval); ; {
		select {
		case <-m.ctx.Done():
			return
		case <-tick:
		}
		if empty && m.Len() == 0 {
			continue
		}
		empty = m.Len() == 0
		err := m.file.Save(m.Memory, time.Now())
		if err != nil && !failing {
			logger().Error("the state file cannot be saved; limits still work, but a restart would lose counts", zap.Error(err))
		} else if err == nil && failing {
			logger().Info("the state file is being saved again")
		}
		failing = err != nil
	}
}

// Destruct implements caddy.Destructor.
func (m *keptMemory) Destruct() error {
	m.stop()
	m.workers.Wait()
	if !m.loaded {
		return nil
	}
	return m.file.Close(m.Memory, time.Now())
}

var (
	_ StoreModule        = (*MemoryStore)(nil)
	_ caddy.Provisioner  = (*MemoryStore)(nil)
	_ caddy.CleanerUpper = (*MemoryStore)(nil)
)

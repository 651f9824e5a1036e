package tests

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestGracefulRestartKeepsCountsAndTickets(t *testing.T) {
	t.Parallel()
	config := site("x429 /hourly 2/1h\nx429 /quick 1/2s {\n ticket_ttl 2m\n}")
	s := newServer(t).start(config)
	c := s.client(0, clientKey(1))
	c.wantStatuses("200", "/hourly")
	c.wantStatuses("200", "/quick")
	used, unused, lost := c.get("/quick").booked(), c.get("/quick").booked(), c.get("/quick").booked()
	c.wantStatuses("200", "/quick", used.due())

	s.stop()
	c = s.start(config).client(0, clientKey(1))
	c.wantStatuses("410", "/quick", used.presented())
	c.wantStatuses("200 410", "/quick", unused.due())

	// The file that was just loaded knows nothing of that redemption.
	s.crash()
	c = s.start(config).client(0, clientKey(1))
	c.wantStatuses("410", "/quick", unused.presented())
	c.wantStatuses("410", "/quick", lost.due())
	c.wantStatuses("200 429", "/hourly")
}

func TestCrashKeepsRecentCounts(t *testing.T) {
	t.Parallel()
	config := site("x429 2/1h")
	s := newServer(t).start(config)
	s.get("/").served()
	until(t, "the state is saved", func() bool {
		_, err := os.Stat(filepath.Join(s.dir, "caddy", "x429", "state"))
		return err == nil
	})
	s.crash()
	s.start(config).client(0).wantStatuses("200 429", "/")
}

func TestDamagedStateFileIsSetAside(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	s.global = "x429 {\n store memory {\n state_file DIR/counts\n }\n}"
	s.write("counts", "garbage")
	s.start(site("x429 2/1h")).get("/").served()
	if aside, _ := os.ReadFile(filepath.Join(s.dir, "counts.damaged")); string(aside) != "garbage" || !strings.Contains(s.Output(), "is set aside as") {
		t.Errorf("set aside %q", aside)
	}
}

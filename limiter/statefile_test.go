package limiter

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// busyStory has used, and booked ahead, 1/10s for ann and 2/1h for bob.
func busyStory(t *testing.T) (s *story, ann, bob *Request, used, unused Decision) {
	s, ann, bob = newStory(t), keyed("ann", charge("1/10s")), stock("bob", charge("2/1h"))
	s.admitted(ann)
	s.admitted(bob)
	used, unused = s.booked(ann, 10*second), s.booked(ann, 20*second)
	s.sleep(10 * second)
	s.admitted(with(ann, used))
	return s, ann, bob, used, unused
}

func (s *story) restart(f StateFile, down time.Duration) (tickets bool) {
	s.Helper()
	s.sleep(down)
	s.store = NewMemory(s.now, 1000)
	tickets, err := f.Load(s.store, s.now)
	if err != nil {
		s.Fatal(err)
	}
	return tickets
}

func TestGracefulRestartKeepsTicketsOnce(t *testing.T) {
	s, ann, bob, used, unused := busyStory(t)
	f := StateFile(filepath.Join(t.TempDir(), "new", "state"))
	if err := f.Close(s.store, s.now); err != nil {
		t.Fatal(err)
	}
	if _, err := s.store.Decide(t.Context(), s.now, bob); !errors.Is(err, ErrClosed) {
		t.Errorf("a closed store answered with %v", err)
	}

	if !s.restart(f, second) {
		t.Error("the tickets were not restored")
	}
	s.rejected(with(ann, used), Spent)
	s.booked(ann, 19*second)
	s.sleep(9 * second)
	s.admitted(with(ann, unused))

	s.restart(f, 0) // after a crash, with nothing saved since
	s.rejected(with(ann, unused), Spent)
	s.admitted(bob)
	s.unbooked(bob, hour-20*second)
}

func TestRegularSaveKeepsCountsAlone(t *testing.T) {
	s, ann, _, _, unused := busyStory(t)
	f := StateFile(filepath.Join(t.TempDir(), "state"))
	if err := f.Save(s.store, s.now); err != nil {
		t.Fatal(err)
	}
	// A kill during the next save leaves this behind.
	if err := os.WriteFile(string(f)+".tmp", []byte(snapshotMagic), 0o600); err != nil {
		t.Fatal(err)
	}
	s.restart(f, -hour) // the wall clock was set back
	s.booked(ann, 10*second)
	s.sleep(hour + 10*second)
	s.rejected(with(ann, unused), Spent)
}

func TestFullDiskLeavesTheLastFile(t *testing.T) {
	s, ann, _, _, _ := busyStory(t)
	f := StateFile(filepath.Join(t.TempDir(), "state"))
	if err := f.Save(s.store, s.now); err != nil {
		t.Fatal(err)
	}
	if _, err := os.Stat("/dev/full"); err != nil || os.Symlink("/dev/full", string(f)+".tmp") != nil {
		t.Skip("this test needs /dev/full")
	}
	if err := f.Close(s.store, s.now); err == nil {
		t.Error("a full disk went unnoticed")
	}
	if s.restart(f, 0) {
		t.Error("tickets were restored from a regular save")
	}
	s.booked(ann, 10*second)
}

func TestDamagedFileIsSetAside(t *testing.T) {
	good, err := os.ReadFile("testdata/state.v1")
	if err != nil {
		t.Fatal(err)
	}
	newer := bytes.Clone(good)
	newer[len(snapshotMagic)]++
	for cause, content := range map[string][]byte{"not an x429 state file": nil, "cut short": good[:len(good)/2], "version 2": newer} {
		f, store := StateFile(filepath.Join(t.TempDir(), "state")), NewMemory(start, 1000)
		if err := os.WriteFile(f.final(), content, 0o600); err != nil {
			t.Fatal(err)
		}
		_, err := f.Load(store, start)
		aside, asideErr := os.ReadFile(string(f) + ".damaged")
		if err == nil || !strings.Contains(err.Error(), cause) || asideErr != nil || !bytes.Equal(aside, content) || store.Len() > 0 {
			t.Errorf("%s: got %v; setting it aside: %v", cause, err, asideErr)
		}
	}
}

// testdata/state.v1 is the closed store of busyStory. Every later release must open it.
func TestFormatVersion1(t *testing.T) {
	snapshot, err := os.ReadFile("testdata/state.v1")
	if err != nil {
		t.Fatal(err)
	}
	s, ann, bob, _, _ := busyStory(t)
	s.store = NewMemory(s.now, 1000)
	if err := s.store.Restore(snapshot, s.now, true); err != nil {
		t.Fatal(err)
	}
	s.booked(ann, 20*second)
	s.admitted(bob)
	s.unbooked(bob, hour-10*second)
}

func FuzzRestore(f *testing.F) {
	snapshot, err := os.ReadFile("testdata/state.v1")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(snapshot[:len(snapshot)-crc32.Size])
	f.Fuzz(func(t *testing.T, body []byte) {
		store := NewMemory(start, 1000)
		sealed := binary.BigEndian.AppendUint32(slices.Clip(body), crc32.ChecksumIEEE(body))
		if store.Restore(sealed, start, true) != nil && store.Len() > 0 {
			t.Error("a failed restore left entries behind")
		}
		_, _ = store.Decide(t.Context(), start, keyed("ann", charge("1/10s")))
		store.Sweep(start.Add(hour))
	})
}

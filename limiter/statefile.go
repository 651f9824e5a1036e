package limiter

import (
	"bufio"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"time"
)

// A StateFile is the path at which a Memory outlives its process.
//
// While the store runs, its counts are saved there now and then. When it is
// closed, all of its state goes to the same path with ".final" added. Loading
// renames that file first, so tickets are honoured from it once at most: after
// a crash, the store could not tell which of them have been used since.
type StateFile string

func (f StateFile) final() string { return string(f) + ".final" }

// Load restores m, which has not been used yet, and reports whether its tickets
// are still good. A file that cannot be restored is set aside, and m stays empty.
func (f StateFile) Load(m *Memory, now time.Time) (tickets bool, err error) {
	path := string(f)
	switch err := renameDurably(f.final(), path); {
	case err == nil:
		tickets = true
	case !errors.Is(err, fs.ErrNotExist):
		if _, err := os.Stat(f.final()); err == nil {
			path = f.final() // as on a read-only disk: the counts are still good
		}
	}

	snapshot, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	if err := m.Restore(snapshot, now, tickets); err != nil {
		aside := string(f) + ".damaged"
		return false, errors.Join(fmt.Errorf("%s is set aside as %s: %w", path, aside, err), os.Rename(path, aside))
	}
	return tickets, nil
}

// Save writes the counts of a running store, at a pace that stalls no request.
// If it fails, the last file saved stays as it is.
func (f StateFile) Save(m *Memory, now time.Time) error {
	if err := f.write(m, now, string(f), func() { time.Sleep(time.Millisecond) }); err != nil {
		return err
	}
	return remove(f.final()) // left by a process that stopped after this one started
}

// Close closes m and writes all of its state.
func (f StateFile) Close(m *Memory, now time.Time) error {
	m.Close()
	if err := f.write(m, now, f.final(), func() {}); err != nil {
		return err
	}
	return remove(string(f))
}

func remove(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (f StateFile) write(m *Memory, now time.Time, path string, pause func()) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	// With one name for it, a kill leaves no more than one behind.
	temporary := string(f) + ".tmp"
	file, err := os.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer os.Remove(temporary)

	w := bufio.NewWriterSize(file, 1<<16)
	if err := errors.Join(m.Snapshot(w, now, pause), w.Flush(), file.Sync(), file.Close()); err != nil {
		return err
	}
	return renameDurably(temporary, path)
}

func renameDurably(from, to string) error {
	if err := os.Rename(from, to); err != nil || runtime.GOOS == "windows" { // which cannot sync a directory
		return err
	}
	dir, err := os.Open(filepath.Dir(to))
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

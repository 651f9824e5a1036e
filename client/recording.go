package client

import (
	"errors"
	"io"
	"sync"
	"sync/atomic"
)

// A recording lets a body be sent more than once. It keeps what the attempts read
// of it, so a stream still goes out as it comes.
type recording struct {
	source io.ReadCloser
	limit  int
	users  atomic.Int32 // the last to let go closes the source

	// The attempt before may still be reading when the next begins.
	reading  sync.Mutex
	kept     []byte
	read     int // from source; more than is kept after an overflow
	err      error
	overflow atomic.Bool
}

var errOverflow = errors.New("the request body is too large to send again")

func record(source io.ReadCloser, limit int) *recording {
	r := &recording{source: source, limit: limit}
	r.users.Store(1)
	return r
}

func (r *recording) replayable() bool { return !r.overflow.Load() }

func (r *recording) release() {
	if r.users.Add(-1) == 0 {
		r.source.Close()
	}
}

// replay returns the body from its start.
func (r *recording) replay() io.ReadCloser {
	r.users.Add(1)
	return &replay{recording: r}
}

type replay struct {
	*recording
	offset int
	closed sync.Once
}

func (p *replay) Read(b []byte) (n int, err error) {
	p.reading.Lock()
	defer p.reading.Unlock()
	switch {
	case p.offset < len(p.kept):
		n = copy(b, p.kept[p.offset:])
	case p.offset < p.read:
		return 0, errOverflow
	case p.err != nil:
		return 0, p.err
	default:
		n, p.err = p.source.Read(b)
		if p.read += n; p.read <= p.limit {
			p.kept = append(p.kept, b[:n]...)
		} else {
			p.kept = nil
			p.overflow.Store(true)
		}
		err = p.err
	}
	p.offset += n
	return n, err
}

func (p *replay) Close() error {
	p.closed.Do(p.release)
	return nil
}

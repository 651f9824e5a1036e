package ticket

import "sync"

// remembered is how many tickets an Issuer keeps. One that has dropped out is
// signed or verified again, with the same result.
const remembered = 4096

// recent holds the tickets issued last.
type recent struct {
	mu     sync.RWMutex
	byID   map[string]*Signed // to repeat a ticket without signing
	byJSON map[string]*Signed // to accept one without verifying
	ring   [remembered]*Signed
	oldest int
}

func (r *recent) add(s *Signed) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byID == nil {
		r.byID, r.byJSON = map[string]*Signed{}, map[string]*Signed{}
	}
	if old := r.ring[r.oldest]; old != nil {
		delete(r.byID, old.ID)
		delete(r.byJSON, old.json)
	}
	r.ring[r.oldest], r.oldest = s, (r.oldest+1)%remembered
	r.byID[s.ID], r.byJSON[s.json] = s, s
}

func (r *recent) withID(id string) *Signed {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.byID[id]
}

// withHeader returns the ticket whose very bytes the header holds, or nil.
func (r *recent) withHeader(header string) *Signed {
	var room [1024]byte
	if len(header) > strictBase64.EncodedLen(len(room)) {
		return nil
	}
	raw, err := strictBase64.AppendDecode(room[:0], []byte(header))
	if err != nil {
		return nil
	}
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.byJSON[string(raw)]
}

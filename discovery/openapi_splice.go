package discovery

import (
	"slices"
	"strings"
)

// splice returns the source with the least of it rewritten to mean want.
func splice(src *source, want *node) ([]byte, error) {
	s := splicer{text: src.text, printer: newPrinter(src)}
	s.out = append(make([]byte, 0, len(src.text)*3/2), src.bom...)
	s.mapping(src.root, want)
	s.cut(len(s.text), len(s.text))
	return s.out, s.err
}

// A splicer walks a source once, in order, and copies what it does not change.
type splicer struct {
	printer
	text string
	pos  int // how much of text has been copied or cut
}

// cut copies the text up to start, and drops it from there to end.
func (s *splicer) cut(start, end int) {
	if start > s.pos {
		s.write(s.text[s.pos:start])
	}
	s.pos = max(s.pos, end)
}

// value makes the value of m mean want.
func (s *splicer) value(m member, want *node, at place) {
	have := m.value
	switch {
	case m.alias:
		if !equal(s.meaning(have), want) {
			s.rewrite(m, want, at)
		}
		return
	case have == want && len(s.changed) == 0:
		return
	case have.is(mappingNode) && len(have.written) > 0 && len(want.entries()) > 0:
		s.mapping(have, want)
	case !equal(have, want):
		s.retire(m)
		s.rewrite(m, want, at)
		return
	case have.is(sequenceNode):
		for _, item := range have.written {
			s.value(item, item.value, place{layout: itemLayout})
		}
	}
	if have.shared && !equal(have, want) {
		s.changed[have] = want
	}
}

// meaning returns what an alias of n now stands for, or nil if n is gone.
func (s *splicer) meaning(n *node) *node {
	if now, ok := s.changed[n]; ok {
		return now
	}
	return n
}

// retire notes that the anchors in m are gone.
func (s *splicer) retire(m member) {
	if m.alias {
		return
	}
	if m.value.shared {
		s.changed[m.value] = nil
	}
	for _, child := range m.value.written {
		s.retire(child)
	}
}

// rewrite replaces the value of m. A comment after it stays on the key's line.
func (s *splicer) rewrite(m member, want *node, at place) {
	s.cut(m.afterKey, m.end)
	if at.layout == blockLayout && !s.fitsLine(want) {
		end := lineEnd(s.text, m.end)
		s.cut(end, end)
	}
	if at.layout != itemLayout && !strings.HasSuffix(s.text[:m.afterKey], ":") {
		s.write(":") // as in {key}
	}
	s.printValue(want, at)
}

// mapping edits have, which is not empty, member by member.
func (s *splicer) mapping(have, want *node) {
	at := placeOf(s.text, have)
	inherited, keepMerge := s.inherited(have, want)
	own := &node{kind: mappingNode, members: have.written}
	var added []member
	for _, m := range want.members {
		if own.find(m.key) < 0 && !equal(inherited.get(m.key), m.value) {
			added = append(added, m)
		}
	}

	kept := false
	for i, m := range have.written {
		if m.openEnded {
			s.insertBefore(m, added, at)
			added = nil
		}
		switch value := want.get(m.key); {
		case m.merge && keepMerge:
			kept = true
		case value != nil:
			s.value(m, value, at)
			kept = true
		default:
			s.retire(m)
			s.cut(s.extent(have, i, kept))
		}
	}

	if len(added) == 0 {
		return
	}
	end := have.written[len(have.written)-1].end
	if !have.flow {
		end = lineEnd(s.text, end)
	}
	s.cut(end, end)
	for i, m := range added {
		if kept || i > 0 || !have.flow {
			s.separate(at)
		}
		s.printMember(m, at)
	}
}

func (s *splicer) insertBefore(next member, added []member, at place) {
	s.cut(next.start, next.start)
	for _, m := range added {
		s.printMember(m, at)
		s.separate(at)
	}
}

// inherited returns what the merge key of have now brings in. A merge key can be
// overridden but not subtracted from, so it has to go if it brings too much.
func (s *splicer) inherited(have, want *node) (inherited *node, keepMerge bool) {
	i := slices.IndexFunc(have.written, func(m member) bool { return m.merge })
	if i < 0 {
		return nil, false
	}
	inherited = newMapping()
	for _, base := range mergeBases(have.written[i]) {
		if base = s.meaning(base); base == nil {
			return nil, false
		}
		for _, m := range base.members {
			if want.find(m.key) < 0 {
				return nil, false
			}
			if inherited.find(m.key) < 0 {
				inherited.set(m.key, m.value)
			}
		}
	}
	return inherited, true
}

// extent returns the text that goes with the i'th member of n: its lines, or
// itself and one comma.
func (s *splicer) extent(n *node, i int, afterKept bool) (start, end int) {
	m := n.written[i]
	switch {
	case !n.flow:
		before := strings.TrimRight(s.text[:m.start], " ")
		if !strings.HasSuffix(before, "\n") && i+1 < len(n.written) {
			return m.start, n.written[i+1].start // it shares its line with a dash
		}
		before = strings.TrimSuffix(strings.TrimSuffix(before, "\n"), "\r")
		return len(before), lineEnd(s.text, m.end)
	case afterKept:
		return n.written[i-1].end, m.end
	case i+1 < len(n.written):
		return m.start, n.written[i+1].start
	default:
		return m.start, m.end
	}
}

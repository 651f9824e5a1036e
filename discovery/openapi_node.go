package discovery

import (
	"fmt"
	"slices"
)

type nodeKind uint8

const (
	nullNode nodeKind = iota
	stringNode
	literalNode // a number, a boolean or a tagged scalar, kept as text
	mappingNode
	sequenceNode
)

// A node is a JSON or YAML value. Aliases are resolved, so a node may have
// several parents, and only a draft may be changed. A nil node reads as null.
type node struct {
	kind   nodeKind
	flow   bool // whether it is written in brackets
	shared bool // whether an alias or a merge key may lead to it
	draft  bool
	line   int
	text   string
	anchor string // empty unless the name means this node throughout the file

	members []member       // what a collection holds, merged keys included
	written []member       // what the file spells out, the merge key included
	index   map[string]int // into members, for large mappings
}

// A member is an entry of a mapping or, without a key, an item of a sequence.
type member struct {
	key   string
	value *node

	start, end int  // offsets in the source
	afterKey   int  // the offset past the colon
	alias      bool // whether the value is written as an alias
	merge      bool // whether the key is YAML's <<
	openEnded  bool // whether it ends the file in a block scalar, which a line break would extend
}

func newString(s string) *node { return &node{kind: stringNode, text: s} }

func newMapping() *node { return &node{kind: mappingNode, draft: true} }

func newRef(target string) *node {
	return &node{kind: mappingNode, members: []member{{key: "$ref", value: newString(target)}}}
}

func (n *node) is(kind nodeKind) bool {
	if n == nil {
		return kind == nullNode
	}
	return n.kind == kind
}

func (n *node) errorf(format string, args ...any) error {
	return fmt.Errorf("line %d: %s", n.line, fmt.Sprintf(format, args...))
}

// find returns the position of key among the members, or -1.
func (n *node) find(key string) int {
	if !n.is(mappingNode) {
		return -1
	}
	if len(n.members) <= 16 {
		return slices.IndexFunc(n.members, func(m member) bool { return m.key == key })
	}
	if n.index == nil {
		n.index = make(map[string]int, len(n.members))
		for i, m := range n.members {
			n.index[m.key] = i
		}
	}
	if i, ok := n.index[key]; ok {
		return i
	}
	return -1
}

// get returns nil if n is not a mapping with that key.
func (n *node) get(key string) *node {
	if i := n.find(key); i >= 0 {
		return n.members[i].value
	}
	return nil
}

// scalar returns the text of the value under key, if it has any.
func (n *node) scalar(key string) string {
	if v := n.get(key); v != nil {
		return v.text
	}
	return ""
}

// entries returns nothing if n is not a mapping.
func (n *node) entries() []member {
	if !n.is(mappingNode) {
		return nil
	}
	return n.members
}

// checkKeys fails if a mapping that was just read repeats a key.
func (n *node) checkKeys() error {
	for i, m := range n.members {
		if j := n.find(m.key); j != i {
			return n.members[max(i, j)].value.errorf("the key %q is repeated", m.key)
		}
	}
	return nil
}

// edit returns a draft of a mapping or of null.
func (n *node) edit() *node {
	switch {
	case n == nil:
		return newMapping()
	case n.draft:
		return n
	}
	return &node{kind: mappingNode, draft: true, line: n.line, members: slices.Clone(n.members)}
}

// open returns a draft of the mapping under key, which it adds if need be.
func (n *node) open(key string) (*node, error) {
	child := n.get(key)
	if !child.is(mappingNode) && !child.is(nullNode) {
		return nil, child.errorf("%q must be an object", key)
	}
	child = child.edit()
	n.set(key, child)
	return child, nil
}

func (n *node) set(key string, value *node) {
	if i := n.find(key); i >= 0 {
		n.members[i].value = value
		return
	}
	if n.index != nil {
		n.index[key] = len(n.members)
	}
	n.members = append(n.members, member{key: key, value: value})
}

func (n *node) removeFunc(unwanted func(member) bool) {
	n.members, n.index = slices.DeleteFunc(n.members, unwanted), nil
}

func (n *node) remove(key string) { n.removeFunc(func(m member) bool { return m.key == key }) }

// prune removes from the mapping under key the members that are unwanted, and
// the mapping too if they were all that it held.
func (n *node) prune(key string, unwanted func(member) bool) {
	if !slices.ContainsFunc(n.get(key).entries(), unwanted) {
		return
	}
	child := n.get(key).edit()
	child.removeFunc(unwanted)
	n.set(key, child)
	if len(child.members) == 0 {
		n.remove(key)
	}
}

// equal reports whether a and b mean the same, in any order of keys.
func equal(a, b *node) bool { return comparison{}.equal(a, b) }

// A comparison remembers the shared nodes that it found equal, so that nested
// aliases do not take exponential time.
type comparison map[[2]*node]bool

func (c comparison) equal(a, b *node) bool {
	if a == b {
		return true
	}
	if a == nil || b == nil || a.kind != b.kind || a.text != b.text || len(a.members) != len(b.members) {
		return false
	}
	shared := a.shared || b.shared
	if shared && c[[2]*node{a, b}] {
		return true
	}
	for i, m := range a.members {
		other := b.members[i].value
		if b.members[i].key != m.key {
			other = b.get(m.key)
		}
		if !c.equal(m.value, other) {
			return false
		}
	}
	if shared {
		c[[2]*node{a, b}] = true
	}
	return true
}

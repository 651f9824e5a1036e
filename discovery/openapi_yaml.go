package discovery

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"strconv"

	"go.yaml.in/yaml/v3"
)

func parseYAML(text []byte) (*source, error) {
	var doc yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
		return nil, errors.New("line 1: not an OpenAPI document: the file is empty")
	} else if err != nil {
		return nil, fmt.Errorf("invalid YAML: %w", err)
	}
	for {
		var next yaml.Node
		if err := decoder.Decode(&next); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, fmt.Errorf("invalid YAML: %w", err)
		}
		if next.Content[0].Tag != "!!null" {
			return nil, fmt.Errorf("line %d: the file holds a second YAML document", next.Line)
		}
	}

	r := yamlReader{
		yamlText: yamlText{text: string(text), line: 1, column: 1},
		anchored: map[*yaml.Node]*node{},
		names:    map[string]*node{},
	}
	root, _, err := r.value(doc.Content[0])
	return &source{text: r.text, root: root.value, quote: r.quote}, err
}

// A yamlReader turns the parser's nodes, which know only where they start, into
// ones that also know where they end.
type yamlReader struct {
	yamlText
	anchored map[*yaml.Node]*node
	names    map[string]*node // the latest node with each anchor
	quote    byte
}

// value returns y as a member without a key, and whether y is written at all.
func (r *yamlReader) value(y *yaml.Node) (m member, written bool, err error) {
	m.start = r.seek(y.Line, y.Column)
	if y.Kind == yaml.AliasNode {
		if m.value = r.anchored[y.Alias]; m.value == nil {
			return m, false, fmt.Errorf("line %d: the alias *%s is inside its own anchor", y.Line, y.Value)
		}
		m.alias, m.end = true, min(m.start+len("*")+len(y.Value), len(r.text))
		return m, true, nil
	}

	n := &node{line: y.Line, flow: y.Style&yaml.FlowStyle != 0}
	m.value, m.end = n, r.propertiesEnd(m.start, y)
	switch y.Kind {
	case yaml.MappingNode:
		n.kind = mappingNode
		err = r.mapping(n, y)
	case yaml.SequenceNode:
		n.kind = sequenceNode
		err = r.sequence(n, y)
	default:
		r.scalar(n, y)
		m.end, m.openEnded = r.scalarEnd(m.end, y)
	}
	if err != nil {
		return m, false, err
	}
	if y.Kind != yaml.ScalarNode {
		m.end, m.openEnded = r.collectionEnd(m.end, n)
	}
	if y.Anchor != "" {
		r.anchor(n, y)
	}
	return m, m.end > m.start, nil
}

func (r *yamlReader) anchor(n *node, y *yaml.Node) {
	if earlier := r.names[y.Anchor]; earlier != nil {
		earlier.anchor = ""
	} else {
		n.anchor = y.Anchor
	}
	n.shared, r.anchored[y], r.names[y.Anchor] = true, n, n
}

func (r *yamlReader) scalar(n *node, y *yaml.Node) {
	switch {
	case y.Tag == "!!null":
	case y.Tag == "!!str", y.Tag == "!!merge":
		n.kind, n.text = stringNode, y.Value
	case y.Style&yaml.TaggedStyle != 0:
		n.kind, n.text = literalNode, y.Tag+" "+strconv.Quote(y.Value)
	default:
		n.kind, n.text = literalNode, y.Value
	}
	switch {
	case y.Style&yaml.SingleQuotedStyle != 0:
		r.quote = cmp.Or(r.quote, '\'')
	case y.Style&yaml.DoubleQuotedStyle != 0:
		r.quote = cmp.Or(r.quote, '"')
	}
}

func (r *yamlReader) sequence(n *node, y *yaml.Node) error {
	n.members = make([]member, len(y.Content))
	for i, item := range y.Content {
		m, _, err := r.value(item)
		if err != nil {
			return err
		}
		m.afterKey = m.start
		n.members[i] = m
	}
	n.written = n.members
	return nil
}

func (r *yamlReader) mapping(n *node, y *yaml.Node) error {
	n.members = make([]member, len(y.Content)/2)
	for i := range n.members {
		k := y.Content[2*i]
		key, _, err := r.value(k)
		if err != nil {
			return err
		}
		if key.value.is(mappingNode) || key.value.is(sequenceNode) {
			return fmt.Errorf("line %d: a key must be a string; quote it if it starts with a bracket", k.Line)
		}
		m, written, err := r.value(y.Content[2*i+1])
		if err != nil {
			return err
		}
		m.key, m.merge = cmp.Or(k.Alias, k).Value, k.Tag == "!!merge"
		m.start, m.afterKey = r.keyStart(key.start), r.colonEnd(key.end)
		if !written {
			m.end = m.afterKey
			if n.flow && r.at(m.end) == ' ' {
				m.end++ // or a comma added here would make the colon part of the key
			}
		}
		n.members[i] = m
	}
	n.written = n.members
	if err := n.checkKeys(); err != nil {
		return err
	}
	return inherit(n)
}

// inherit replaces the merge key among n's members by what it brings in.
func inherit(n *node) error {
	i := n.find("<<")
	if i < 0 || !n.members[i].merge {
		return nil
	}
	merged := n.edit()
	merged.remove("<<")
	for _, base := range mergeBases(n.members[i]) {
		if !base.is(mappingNode) {
			return base.errorf("<< takes a mapping or a list of mappings")
		}
		for _, m := range base.members {
			if merged.find(m.key) < 0 {
				m.value.shared = true
				merged.set(m.key, m.value)
			}
		}
	}
	n.members, n.index = merged.members, merged.index
	return nil
}

// mergeBases returns what a merge key names, the one that prevails first.
func mergeBases(merge member) []*node {
	if !merge.value.is(sequenceNode) {
		return []*node{merge.value}
	}
	bases := make([]*node, len(merge.value.members))
	for i, item := range merge.value.members {
		bases[i] = item.value
	}
	return bases
}

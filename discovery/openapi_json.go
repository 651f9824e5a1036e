package discovery

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

const whitespace = " \t\r\n"

// looksLikeJSON tells JSON, even if broken, from YAML in flow style.
func looksLikeJSON(text []byte) bool {
	rest, ok := bytes.CutPrefix(bytes.TrimLeft(text, whitespace), []byte("{"))
	return ok && bytes.HasPrefix(bytes.TrimLeft(rest, whitespace), []byte(`"`))
}

// parseJSON does not go through the YAML parser, which is slower and refuses
// some JSON, such as surrogate pairs.
func parseJSON(text []byte) (*source, error) {
	if err := json.Unmarshal(text, new(json.RawMessage)); err != nil {
		line := 1
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			line += bytes.Count(text[:max(syntax.Offset-1, 0)], []byte("\n"))
		}
		return nil, fmt.Errorf("line %d: invalid JSON: %w", line, err)
	}
	r := jsonReader{text: string(text), line: 1}
	root, err := r.value()
	return &source{text: r.text, root: root, json: true}, err
}

// nodeOf returns v as it is in JSON.
func nodeOf(v any) (*node, error) {
	text, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	src, err := parseJSON(text)
	if err != nil {
		return nil, err
	}
	return src.root, nil
}

// A jsonReader locates the values in text that is known to be valid.
type jsonReader struct {
	text      string
	pos, line int
}

// peek skips whitespace and commas, and returns the byte after them.
func (r *jsonReader) peek() byte {
	for ; ; r.pos++ {
		switch c := r.text[r.pos]; c {
		case '\n':
			r.line++
		case ' ', '\t', '\r', ',':
		default:
			return c
		}
	}
}

func (r *jsonReader) value() (*node, error) {
	first := r.peek()
	n := &node{line: r.line}
	switch first {
	case '{':
		n.kind = mappingNode
		if err := r.collection(n, '}'); err != nil {
			return nil, err
		}
		return n, n.checkKeys()
	case '[':
		n.kind = sequenceNode
		return n, r.collection(n, ']')
	case '"':
		n.kind, n.text = stringNode, r.string()
	case 'n':
		r.pos += len("null")
	default:
		start := r.pos
		for r.pos < len(r.text) && strings.IndexByte(",]}"+whitespace, r.text[r.pos]) < 0 {
			r.pos++
		}
		n.kind, n.text = literalNode, r.text[start:r.pos]
	}
	return n, nil
}

func (r *jsonReader) collection(n *node, closer byte) (err error) {
	for r.pos++; r.peek() != closer; {
		m := member{start: r.pos}
		if n.kind == mappingNode {
			m.key = r.string()
			r.peek()
			r.pos++
		}
		m.afterKey = r.pos
		if m.value, err = r.value(); err != nil {
			return err
		}
		m.end = r.pos
		n.members = append(n.members, m)
	}
	r.pos++
	n.flow, n.written = true, n.members
	return nil
}

func (r *jsonReader) string() string {
	start := r.pos
	r.pos = doubleQuotedEnd(r.text, start)
	if s := r.text[start+1 : r.pos-1]; !strings.Contains(s, `\`) {
		return s
	}
	var s string
	_ = json.Unmarshal([]byte(r.text[start:r.pos]), &s) // known to be valid
	return s
}

// doubleQuotedEnd returns the offset past the string that opens at start.
func doubleQuotedEnd(text string, start int) int {
	for i := start + 1; i < len(text); i++ {
		switch text[i] {
		case '\\':
			i++
		case '"':
			return i + 1
		}
	}
	return len(text)
}

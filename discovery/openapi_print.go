package discovery

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
)

// A layout is a way to set out the members of a collection.
type layout uint8

const (
	blockLayout  layout = iota // YAML without brackets
	linesLayout                // in brackets, a line for each
	inlineLayout               // in brackets, on one line
	itemLayout                 // inline, in the place of an item of a sequence
)

// A place is how the members of one collection are set out.
type place struct {
	layout layout
	indent string
}

// placeOf returns the place of the members of n, which has some.
func placeOf(text string, n *node) place {
	before := text[:n.written[0].start]
	if !n.flow {
		return place{blockLayout, strings.Repeat(" ", len(before)-strings.LastIndexAny(before, "\r\n")-1)}
	}
	if rest := strings.TrimRight(before, " \t"); strings.HasSuffix(rest, "\n") {
		return place{linesLayout, before[len(rest):]}
	}
	return place{layout: inlineLayout}
}

// A printer writes nodes in the manner of a source.
type printer struct {
	out []byte
	err error

	json, doubleQuotes bool
	newline, step      string
	space              string // after a colon or a comma

	changed map[*node]*node // what the anchors that were edited now mean
	budget  int             // of nodes, since nested aliases can stand for billions
}

func newPrinter(src *source) printer {
	p := printer{
		json:         src.json,
		doubleQuotes: src.quote == '"',
		newline:      "\n",
		step:         indentStep(src),
		space:        " ",
		changed:      map[*node]*node{},
		budget:       1<<20 + 4*len(src.text),
	}
	if strings.HasPrefix(src.text[lineEnd(src.text, 0):], "\r\n") {
		p.newline = "\r\n"
	}
	if src.json && src.text[src.root.written[0].afterKey] != ' ' {
		p.space = ""
	}
	return p
}

// indentStep returns what the source indents by.
func indentStep(src *source) string {
	const usual = "  "
	top := placeOf(src.text, src.root)
	if src.root.flow {
		return cmp.Or(top.indent, usual)
	}
	for _, m := range src.root.written {
		if m.value.is(mappingNode) && !m.value.flow && !m.alias {
			return cmp.Or(strings.TrimPrefix(placeOf(src.text, m.value).indent, top.indent), usual)
		}
	}
	return usual
}

func (p *printer) write(parts ...string) {
	for _, s := range parts {
		p.out = append(p.out, s...)
	}
}

// separate writes what comes between two members.
func (p *printer) separate(at place) {
	switch at.layout {
	case blockLayout:
		p.write(p.newline, at.indent)
	case linesLayout:
		p.write(",", p.newline, at.indent)
	default:
		p.write(",", p.space)
	}
}

func (p *printer) printMember(m member, at place) {
	p.printString(m.key)
	p.write(":")
	p.printValue(m.value, at)
}

// printValue writes what follows the colon of a member at the given place.
func (p *printer) printValue(n *node, at place) {
	switch {
	case at.layout == itemLayout:
		p.printFlow(n, place{layout: inlineLayout})
	case at.layout != blockLayout:
		p.write(p.space)
		p.printFlow(n, at)
	case p.fitsLine(n):
		p.write(" ")
		p.printFlow(n, place{layout: inlineLayout})
	default:
		at.indent += p.step
		p.separate(at)
		p.printBlock(n, at)
	}
}

// fitsLine reports whether n stays on the line of its key in block style.
func (p *printer) fitsLine(n *node) bool {
	if n.is(mappingNode) {
		return len(n.members) == 0 || p.hasAlias(n)
	}
	return p.hasAlias(n) || !slices.ContainsFunc(n.members, func(m member) bool { return len(m.value.members) > 0 })
}

// hasAlias reports whether an anchor still stands for n.
func (p *printer) hasAlias(n *node) bool {
	_, changed := p.changed[n]
	return n.anchor != "" && !changed
}

// spend reports whether n may be written.
func (p *printer) spend(n *node) bool {
	if p.budget--; p.budget < 0 && p.err == nil {
		p.err = n.errorf("an alias that has to be written out is too large")
	}
	return p.err == nil
}

func (p *printer) printBlock(n *node, at place) {
	if !p.spend(n) {
		return
	}
	for i, m := range n.members {
		if i > 0 {
			p.separate(at)
		}
		switch {
		case n.is(mappingNode):
			p.printMember(m, at)
		case p.fitsLine(m.value):
			p.write("- ")
			p.printFlow(m.value, place{layout: inlineLayout})
		default:
			p.write("- ")
			p.printBlock(m.value, place{blockLayout, at.indent + "  "})
		}
	}
}

func (p *printer) printFlow(n *node, at place) {
	switch {
	case !p.spend(n):
	case p.hasAlias(n):
		p.write("*", n.anchor)
	case n.is(nullNode):
		p.write("null")
	case n.is(literalNode):
		p.write(n.text)
	case n.is(stringNode):
		p.printString(n.text)
	case n.is(mappingNode):
		p.printBrackets("{", n, "}", at)
	default:
		p.printBrackets("[", n, "]", at)
	}
}

func (p *printer) printBrackets(opener string, n *node, closer string, at place) {
	inner := at
	if at.layout == linesLayout && len(n.members) > 0 {
		inner.indent += p.step
		opener, closer = opener+p.newline+inner.indent, p.newline+at.indent+closer
	}
	p.write(opener)
	for i, m := range n.members {
		if i > 0 {
			p.separate(inner)
		}
		if n.is(mappingNode) {
			p.printMember(m, inner)
		} else {
			p.printFlow(m.value, inner)
		}
	}
	p.write(closer)
}

func (p *printer) printString(s string) {
	switch {
	case p.json:
		quoted, _ := json.Marshal(s) // a string cannot fail
		p.out = append(p.out, quoted...)
	case isPlain(s):
		p.write(s)
	case p.doubleQuotes || strings.ContainsFunc(s, func(r rune) bool { return r == '\'' || !strconv.IsPrint(r) }):
		p.out = strconv.AppendQuote(p.out, s) // YAML has all of Go's escapes
	default:
		p.write("'", s, "'")
	}
}

// isPlain reports whether s is a string without quotes, anywhere in YAML 1.1
// and 1.2.
func isPlain(s string) bool {
	for i, r := range s {
		letter := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || r == '$'
		if !letter && (i == 0 || !strings.ContainsRune("0123456789 -_./+;=()", r)) {
			return false
		}
	}
	keywords := []string{"", "y", "n", "yes", "no", "on", "off", "true", "false", "null"}
	return !strings.HasSuffix(s, " ") && !slices.ContainsFunc(keywords, func(k string) bool { return strings.EqualFold(k, s) })
}

package discovery

import (
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// A yamlText finds the bounds of nodes in text that the parser has accepted.
type yamlText struct {
	text              string
	pos, line, column int // where the last seek ended
}

// seek returns the offset of a position as the parser counts it. It only moves
// forward, which keeps a file of one long line linear.
func (t *yamlText) seek(line, column int) int {
	for t.pos < len(t.text) && (t.line < line || t.line == line && t.column < column) {
		r, size := utf8.DecodeRuneInString(t.text[t.pos:])
		t.pos += size
		t.column++
		if r == '\n' || r == '\r' && t.at(t.pos) != '\n' || r == '\u0085' || r == '\u2028' || r == '\u2029' {
			t.line, t.column = t.line+1, 1
		}
	}
	return t.pos
}

// at returns 0 outside the text.
func (t *yamlText) at(i int) byte {
	if i < 0 || i >= len(t.text) {
		return 0
	}
	return t.text[i]
}

// token skips whitespace and comments.
func (t *yamlText) token(i int) int {
	for {
		switch c := t.at(i); {
		case isSpace(c):
			i++
		case c == '#':
			i = lineEnd(t.text, i)
		default:
			return i
		}
	}
}

// keyStart includes the question mark of an explicit key.
func (t *yamlText) keyStart(i int) int {
	if before := strings.TrimRight(t.text[:i], " "); strings.HasSuffix(before, "?") {
		return len(before) - 1
	}
	return i
}

// colonEnd returns the offset past the colon, if one follows the key.
func (t *yamlText) colonEnd(keyEnd int) int {
	if i := t.token(keyEnd); t.at(i) == ':' {
		return i + 1
	}
	return keyEnd
}

// propertiesEnd skips the anchor and the tag of y, which starts at i.
func (t *yamlText) propertiesEnd(i int, y *yaml.Node) int {
	anchor, tag := y.Anchor != "", y.Style&yaml.TaggedStyle != 0 || t.at(i) == '!'
	for anchor || tag {
		switch next := t.token(i); {
		case anchor && t.at(next) == '&':
			i, anchor = min(next+len("&")+len(y.Anchor), len(t.text)), false
		case tag && t.at(next) == '!':
			for i, tag = next, false; i < len(t.text) && !isSpace(t.text[i]); {
				i++
			}
		default:
			return i
		}
	}
	return i
}

// collectionEnd returns the end of n, whose properties end at i.
func (t *yamlText) collectionEnd(i int, n *node) (end int, openEnded bool) {
	opener := t.token(i)
	end = opener + 1
	if len(n.written) > 0 {
		last := n.written[len(n.written)-1]
		if !n.flow || opener >= n.written[0].start { // in [a: b], the pair has no braces
			return last.end, last.openEnded
		}
		end = last.end
	}
	if end = t.token(end); t.at(end) == ',' {
		end = t.token(end + 1)
	}
	return min(end+1, len(t.text)), false
}

// scalarEnd returns the end of y, whose properties end at i.
func (t *yamlText) scalarEnd(i int, y *yaml.Node) (end int, openEnded bool) {
	switch {
	case y.Style&yaml.DoubleQuotedStyle != 0:
		return doubleQuotedEnd(t.text, t.token(i)), false
	case y.Style&yaml.SingleQuotedStyle != 0:
		return t.singleQuotedEnd(t.token(i)), false
	case y.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0:
		end = t.blockScalarEnd(t.token(i), y.Value)
		return end, end == len(t.text)
	case y.Value == "":
		return i, false
	default:
		return t.contentEnd(t.token(i), y.Value), false
	}
}

func (t *yamlText) singleQuotedEnd(start int) int {
	for i := start + 1; i < len(t.text); i++ {
		if t.text[i] == '\'' {
			if i++; t.at(i) != '\'' {
				return i
			}
		}
	}
	return len(t.text)
}

// contentEnd returns the end of an unquoted value. Folding and indentation
// change only whitespace, so the text has as many other bytes as the value.
func (t *yamlText) contentEnd(i int, value string) int {
	for j := range len(value) {
		if isSpace(value[j]) {
			continue
		}
		for isSpace(t.at(i)) {
			i++
		}
		i++
	}
	return min(i, len(t.text))
}

// blockScalarEnd returns the end of the last line that adds to the value, which
// may be a blank one.
func (t *yamlText) blockScalarEnd(header int, value string) int {
	end := lineEnd(t.text, t.contentEnd(lineEnd(t.text, header), value))
	tail := value[len(strings.TrimRight(value, whitespace)):]
	blank := strings.Count(strings.TrimSuffix(tail, "\n"), "\n")
	if value != "" && tail == value {
		blank++ // the header's own line break is not in the value
	}
	for range blank {
		if strings.HasPrefix(t.text[end:], "\r\n") {
			end++
		}
		end = lineEnd(t.text, min(end+1, len(t.text)))
	}
	return end
}

func isSpace(c byte) bool { return c == ' ' || c == '\n' || c == '\t' || c == '\r' }

// lineEnd returns the offset of the first line break from i on.
func lineEnd(text string, i int) int {
	for i < len(text) && text[i] != '\n' && text[i] != '\r' {
		i++
	}
	return i
}

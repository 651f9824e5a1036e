package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
)

// charted holds the sections that the chart shows, with their titles.
var charted = [][2]string{
	{"admit", "Admitting, one key"},
	{"keys", "Admitting, 100,000 keys"},
	{"flood", "Refusing a flood"},
	{"issue", "Issuing a new ticket, where the same bytes include a signature"},
}

// A bar is one server's CPU time per request in one section.
type bar struct {
	section, name string
	micros        float64
}

func (b *bench) drawChart(path string) error {
	const labelWidth, barWidth, rowHeight = 150, 420, 20
	longest := 1.0
	for _, bar := range b.bars {
		if slices.ContainsFunc(charted, func(c [2]string) bool { return c[0] == bar.section }) {
			longest = max(longest, bar.micros)
		}
	}

	var svg strings.Builder
	y := 24
	fmt.Fprintf(&svg, "<text x=\"10\" y=\"%d\" font-size=\"15\">Server CPU per request, in µs; less is better</text>\n", y)
	for _, c := range charted {
		y += 3 * rowHeight / 2
		fmt.Fprintf(&svg, "<text x=\"10\" y=\"%d\" font-weight=\"bold\">%s</text>\n", y, c[1])
		for _, bar := range b.bars {
			if bar.section != c[0] {
				continue
			}
			y += rowHeight
			color, width := "#9aa5b1", bar.micros/longest*barWidth
			if strings.HasPrefix(bar.name, "x429") {
				color = "#1f77b4"
			}
			fmt.Fprintf(&svg, "<text x=\"%d\" y=\"%d\" text-anchor=\"end\">%s</text>", labelWidth-8, y, bar.name)
			fmt.Fprintf(&svg, "<rect x=\"%d\" y=\"%d\" width=\"%.0f\" height=\"14\" fill=\"%s\"/>", labelWidth, y-11, width, color)
			fmt.Fprintf(&svg, "<text x=\"%.0f\" y=\"%d\">%.1f</text>\n", labelWidth+width+6, y, bar.micros)
		}
	}
	return os.WriteFile(path, fmt.Appendf(nil,
		"<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" font-family=\"sans-serif\" font-size=\"12\">\n"+
			"<rect width=\"100%%\" height=\"100%%\" fill=\"white\"/>\n%s</svg>\n", labelWidth+barWidth+50, y+rowHeight, svg.String()), 0o644)
}

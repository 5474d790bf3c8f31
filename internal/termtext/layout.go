package termtext

import (
	"fmt"
	"strings"
)

// This file fits text to a terminal by breaking it between words. A width of
// zero, as for a pipe, wraps nothing, so that grep finds whole lines.

const (
	gutter       = "  "
	continuation = "    "
	// MinColumnWidth is the narrowest column that is worth wrapping text in.
	MinColumnWidth = 24
)

// Wrap wraps prose. Indented lines are code or output, and are left alone.
func Wrap(text string, width int) string {
	return eachLongLine(text, width, func(line string) string {
		if line[0] == ' ' || line[0] == '\t' {
			return line
		}
		return flow("", line, "", width)
	})
}

// Fold wraps text that is laid out in indented settings, columns and comments.
func Fold(text string, width int) string {
	return eachLongLine(text, width, func(line string) string {
		rest := strings.TrimLeft(line, " ")
		indent := line[:len(line)-len(rest)]
		name, value, isSetting := strings.Cut(rest, " = ")
		switch {
		case indent != "" && isComment(rest):
			return strings.ReplaceAll(foldColumns(indent, rest, width), "\n"+indent+" ", "\n"+indent+"#")
		case indent != "" && isSetting:
			return flow(indent, strings.TrimRight(name, " ")+" = "+value, indent+continuation, width)
		default:
			return foldColumns(indent, rest, width)
		}
	})
}

// isComment looks past the colour that text may begin with.
func isComment(text string) bool {
	before, _, found := strings.Cut(text, "#")
	return found && Length(before) == 0
}

// foldColumns breaks the last column of a line, which may be its only one.
func foldColumns(indent, rest string, width int) string {
	below := indent + continuation
	if gap := strings.LastIndex(rest, gutter); gap >= 0 {
		end := gap + len(gutter)
		if rest[0] == '-' && strings.Index(rest, ", --") == len("-x") {
			below += Pad("", len("-x, ")) // as under a flag that has no short form
		}
		return beside(indent+rest[:end], rest[end:], below, width)
	}
	if indent == "" {
		below = ""
	}
	return flow(indent, rest, below, width)
}

func eachLongLine(text string, width int, fit func(line string) string) string {
	if width == 0 {
		return text
	}
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		if Length(line) > width {
			lines[i] = fit(line)
		}
	}
	return strings.Join(lines, "\n")
}

// beside puts a last column after head if there is room, and otherwise below it.
func beside(head, text, below string, width int) string {
	room := width - Length(head)
	if width == 0 || Length(text) <= max(room, 0) {
		return strings.TrimRight(head+text, " ")
	}
	longest := 0
	for word := range strings.SplitSeq(text, " ") {
		longest = max(longest, Length(word))
	}
	// A word that fits nowhere is left for the terminal to break, so it can be copied.
	if room >= MinColumnWidth && (longest <= room || longest > width-len(below)) || len(below) >= Length(head) {
		return flow(head, text, Pad("", Length(head)), width)
	}
	return strings.TrimLeft(strings.TrimRight(head, " ")+"\n", "\n") + flow(below, text, below, width)
}

// flow writes text after head, and further lines after indent.
func flow(head, text, indent string, width int) string {
	var out strings.Builder
	out.WriteString(head)
	column := Length(head)
	for i, word := range phrases(text, width-len(indent)) {
		if i > 0 && column+1+Length(word) > width {
			if word == "" {
				continue
			}
			out.WriteString("\n" + indent)
			column = len(indent)
		} else if i > 0 {
			word = " " + word
		}
		out.WriteString(word)
		column += Length(word)
	}
	return out.String()
}

// phrases splits text at spaces, but keeps a `command`, or a # comment after
// other words, whole if it fits in room.
func phrases(text string, room int) (parts []string) {
	words := strings.Split(text, " ")
	for i := 0; i < len(words); i++ {
		phrase := words[i]
		if i > 0 && phrase == "#" {
			end := i + 1
			for end < len(words) && words[end] != "#" {
				end++
			}
			if comment := strings.Join(words[i:end], " "); Length(comment) <= room {
				parts, i = append(parts, comment), end-1
				continue
			}
		}
		for j := i + 1; j < len(words) && strings.Count(phrase, "`")%2 == 1 && Length(phrase) <= room; j++ {
			if phrase += " " + words[j]; strings.Contains(words[j], "`") && Length(phrase) <= room {
				words[j], i = phrase, j
				break
			}
		}
		parts = append(parts, words[i])
	}
	return parts
}

// WriteTable writes rows in aligned columns.
func WriteTable(s *Stream, indent string, rows [][]string) {
	fmt.Fprint(s, formatTable(indent, rows, s.Width()))
}

// formatTable takes rows of equal length. Columns that do not fit go on a
// further line of each row, where they are aligned too.
func formatTable(indent string, rows [][]string, width int) string {
	if len(rows) == 0 {
		return ""
	}
	last := len(rows[0]) - 1
	widths := make([]int, last)
	for _, row := range rows {
		for i, cell := range row[:last] {
			widths[i] = max(widths[i], Length(Escape(cell)))
		}
	}
	var text strings.Builder
	for _, row := range rows {
		line := indent
		for i, cell := range row[:last] {
			if width > 0 && i > 0 && Length(line)+widths[i] > width {
				text.WriteString(strings.TrimRight(line, " ") + "\n")
				line = indent + continuation
			}
			line += Pad(Escape(cell), widths[i]) + gutter
		}
		text.WriteString(beside(line, Escape(row[last]), indent+continuation, width) + "\n")
	}
	return text.String()
}

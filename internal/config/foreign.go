package config

import (
	"bytes"
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/hashicorp/hcl/v2"

	"github.com/sbx-provisioner/sbx/internal/config/hclscan"
)

// explainForeignText explains a parse error that comes from another language's
// syntax or from a word processor. It returns false if it found nothing, and the
// parser's own message is needed. stopped is where the parser first failed.
func (r *run) explainForeignText(doc *document, kind fileKind, stopped int) bool {
	failures := r.failures
	r.reportOtherLanguage(doc, kind, stopped)
	if r.failures == failures {
		r.reportLookalikes(doc)
	}
	return r.failures > failures
}

func (r *run) reportOtherLanguage(doc *document, kind fileKind, stopped int) {
	start := bytes.LastIndexByte(doc.src[:stopped], '\n') + 1
	line, _, _ := bytes.Cut(doc.src[start:], []byte("\n"))
	line, whole := bytes.TrimLeft(line, " \t"), bytes.TrimSpace(doc.src)
	at := doc.span(stopped, 1)

	// Inside an object a colon is good HCL, and the parser would not stop at it.
	key := regexp.MustCompile(`^(- +)?[\w.-]+:(\s|$)|^(---|%YAML)`).Find(line)
	isYAML := key != nil && stopped < start+bytes.Index(doc.src[start:], key)+len(key)
	switch {
	case bytes.HasPrefix(whole, []byte(`{\rtf`)):
		r.errorf(at, "This is rich text", "Save the file as plain text.")
	case bytes.HasPrefix(line, []byte("<<<<<<<")):
		r.errorf(at, "Unresolved merge conflict", "Keep one side, and remove the marker lines.")
	case bytes.HasPrefix(line, []byte("```")):
		r.errorf(at, "This is a Markdown fence", "Remove the lines of backticks, and keep what is between them.")
	case doc.json && regexp.MustCompile(`^(//|/\*|#)`).Match(doc.src[stopped:]):
		r.errorf(at, "JSON has no comments", "Remove the comment, or write the file in HCL.")
	case doc.json:
	case regexp.MustCompile(`^<<-?[\w-]+[ \t]+\n`).Match(doc.src[stopped:]):
		r.errorf(at, "Space after a heredoc's marker", "The marker must end its line. Delete the spaces that follow it.")
	case isYAML && kind == variableFile:
		r.errorf(at, "This looks like YAML", `A variable file is HCL or JSON. Write name = "value".`)
	case isYAML:
		r.errorf(at, "This looks like YAML", `sbx reads HCL. Write a setting as name = "value", and a block as sandbox "NAME" { … }.`)
	case regexp.MustCompile(`^\{\s*"`).Match(whole):
		r.errorf(at, "This looks like JSON", "To have it read as JSON, name the file NAME.sbx.json.")
	}
}

// lookalike is a kind of character that looks like one of HCL's syntax.
type lookalike struct{ summary, fix string }

func lookalikeOf(char rune) (kind lookalike, found bool) {
	switch {
	case strings.ContainsRune("“”„‟‘’‚«»″＂", char):
		return lookalike{"Typographic quotation mark", `Replace it with a straight one (").`}, true
	case unicode.Is(unicode.Pd, char) || char == '−':
		return lookalike{"Typographic dash", "Replace it with a hyphen (-)."}, true
	case unicode.IsSpace(char):
		return lookalike{"No-break or other special space", "Replace it with a plain space."}, true
	case unicode.Is(unicode.Cf, char):
		return lookalike{"Invisible character", "Delete it."}, true
	default:
		return lookalike{}, false
	}
}

// reportLookalikes reports the first of each kind, since pasted text has many.
func (r *run) reportLookalikes(doc *document) {
	first, count := map[lookalike]int{}, map[lookalike]int{}
	offset := 0
	for line := range bytes.Lines(doc.src) {
		// A string that runs past its line may have been closed with the wrong mark.
		unclosed := doc.leavesStringOpen(offset, line)
		for i, char := range string(line) {
			if char < utf8.RuneSelf {
				continue
			}
			class := doc.classes[offset+i]
			if kind, found := lookalikeOf(char); found && (class == hclscan.Code || class == hclscan.Literal && unclosed && strings.ContainsRune("“”", char)) {
				if count[kind]++; count[kind] == 1 {
					first[kind] = offset + i
				}
			}
		}
		if offset += len(line); unclosed {
			break // From here on, strings and code are swapped.
		}
	}
	for kind, at := range first {
		char, width := utf8.DecodeRune(doc.src[at:])
		more := ""
		if count[kind] > 1 {
			more = fmt.Sprintf(" The file has %d more.", count[kind]-1)
		}
		r.errorf(doc.span(at, width), kind.summary, "This is %U, which comes with text from a web page or a word processor. %s%s", char, kind.fix, more)
	}
}

// leavesStringOpen counts the quotes that open or close a string in a line.
func (d *document) leavesStringOpen(offset int, line []byte) bool {
	open := false
	for i, c := range line {
		if c == '"' && d.classes[offset+i] == hclscan.Code {
			open = !open
		}
	}
	return open
}

func (d *document) span(start, length int) hcl.Range {
	return hcl.Range{Filename: d.name, Start: hcl.Pos{Byte: start}, End: hcl.Pos{Byte: start + length}}
}

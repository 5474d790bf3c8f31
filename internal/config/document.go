package config

import (
	"bytes"
	"cmp"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/hclwrite"
	hcljson "github.com/hashicorp/hcl/v2/json"

	"github.com/sbx-provisioner/sbx/internal/config/hclscan"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/sdk"
)

// maxSnippet is the longest line, in bytes, that is worth showing.
const maxSnippet = 1000

// document is one file's text. Its snippets hide every value until reveal is
// called for it, so a secret in a part that was never decoded stays hidden.
type document struct {
	name    string // as diagnostics show it
	dir     string // where its relative paths start
	json    bool
	src     []byte
	classes []hclscan.Class
	lines   []int // the offset at which each line starts
}

func newDocument(name, dir string, src []byte) *document {
	doc := &document{name: name, dir: dir, src: src, lines: []int{0}}
	for i, c := range src {
		if c == '\n' {
			doc.lines = append(doc.lines, i+1)
		}
	}
	return doc
}

type fileKind int

const (
	configurationFile fileKind = iota
	variableFile
)

// parseFile returns a nil body after reporting an error.
func (r *run) parseFile(path string, kind fileKind) (*document, hcl.Body) {
	return r.parseNamed(r.fileName(path), path, kind)
}

func (r *run) parseNamed(name, path string, kind fileKind) (*document, hcl.Body) {
	raw, err := r.inputs.Texts.read(path)
	if err != nil {
		r.reportList(cannotRead(name, err))
		return nil, nil
	}
	doc, body := r.parse(name, filepath.Dir(path), raw, kind)
	if doc != nil {
		r.noteRead(path, doc.src)
	}
	return doc, body
}

func (r *run) parse(name, dir string, raw []byte, kind fileKind) (*document, hcl.Body) {
	src, err := hclscan.CleanText(raw)
	if err != nil {
		r.reportList(diag.Errorf(sdk.CodeInvalid, "Cannot read "+name, "%s", diag.Sentence(err.Error())))
		return nil, nil
	}
	doc := newDocument(name, dir, src)
	doc.json = isJSON(name) || kind == variableFile && bytes.HasPrefix(bytes.TrimSpace(src), []byte("{"))
	r.documents[name] = doc

	var tooDeep int
	if doc.json {
		doc.classes, tooDeep = hclscan.JSON(src, kind == configurationFile)
	} else {
		doc.classes, tooDeep = hclscan.Native(src, hclscan.InBody)
	}
	if tooDeep >= 0 {
		// The rest of the line was not classified, so none of it is shown.
		doc.classes = nil
		r.errorf(hcl.Range{Filename: name, Start: hcl.Pos{Byte: tooDeep}}, "Nesting is too deep", hclscan.TooDeepDetail)
		return nil, nil
	}

	var file *hcl.File
	var problems hcl.Diagnostics
	if doc.json {
		file, problems = hcljson.Parse(src, name)
		problems = withoutRootComplaint(problems)
	} else {
		file, problems = hclsyntax.ParseConfig(src, name, hcl.InitialPos)
	}
	if !problems.HasErrors() {
		return doc, file.Body
	}
	stopped, _ := doc.clamp(*cmp.Or(problems[0].Subject, &hcl.Range{}))
	if r.explainForeignText(doc, kind, stopped) {
		problems = nil
	}
	if kind == configurationFile && !mayHoldSecrets(src) {
		doc.reveal(hcl.Range{End: hcl.Pos{Byte: len(src)}})
	} else {
		problems = withoutQuotations(problems)
	}
	r.reportHCL(problems)
	return nil, nil
}

func isJSON(name string) bool { return strings.EqualFold(filepath.Ext(name), ".json") }

// withoutRootComplaint drops a false error that the JSON parser adds to any
// other, and that would be listed first.
func withoutRootComplaint(problems hcl.Diagnostics) hcl.Diagnostics {
	if len(problems) < 2 {
		return problems
	}
	return slices.DeleteFunc(problems, func(p *hcl.Diagnostic) bool { return p.Summary == "Root value must be object" })
}

// mayHoldSecrets guesses whether a file that could not be parsed has secrets.
func mayHoldSecrets(src []byte) bool {
	return regexp.MustCompile(`(?i)secret|sensitive|token|password|backend\s+[^=\s]|"backend"\s*:\s*[{\[]`).Match(src)
}

// withoutQuotations hides what a parser quotes from the source, such as a value
// that lacks its quotes.
func withoutQuotations(problems hcl.Diagnostics) hcl.Diagnostics {
	quotation := regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)
	for _, problem := range problems {
		if problem.Summary == "Attribute redefined" {
			continue
		}
		problem.Detail = quotation.ReplaceAllStringFunc(problem.Detail, func(quoted string) string {
			if len(quoted) <= len(`"$${"`) && !strings.ContainsFunc(quoted, hclscan.IsAlphanumeric) {
				return quoted
			}
			return `"…"`
		})
	}
	return problems
}

func (d *document) clamp(at hcl.Range) (start, end int) {
	start = min(max(at.Start.Byte, 0), len(d.src))
	return start, min(max(at.End.Byte, start), len(d.src))
}

func (d *document) text(at hcl.Range) []byte {
	start, end := d.clamp(at)
	return d.src[start:end]
}

// reveal lets snippets show a range that holds no secret.
func (d *document) reveal(at hcl.Range) {
	for start, end := d.clamp(at); start < end; start++ {
		d.classes[start] = hclscan.Public
	}
}

func (d *document) locate(at hcl.Range) *diag.Location {
	start, end := d.clamp(at)
	line, exact := slices.BinarySearch(d.lines, start)
	if exact {
		line++
	}
	lineStart, lineEnd := d.lines[line-1], len(d.src)
	if line < len(d.lines) {
		lineEnd = d.lines[line] - 1
	}
	location := &diag.Location{File: d.name, Line: line}
	short := lineEnd-lineStart <= maxSnippet
	if location.Column = at.Start.Column; short || location.Column == 0 {
		location.Column = utf8.RuneCount(d.src[lineStart:start]) + 1
	}
	location.EndColumn = location.Column + max(utf8.RuneCount(d.src[start:min(end, lineEnd)]), 1)
	if short && d.classes != nil {
		location.Snippet = d.snippet(lineStart, lineEnd)
	}
	return location
}

// snippet puts one star for each hidden character, so that columns stay correct.
func (d *document) snippet(start, end int) string {
	var line strings.Builder
	hidden := false
	for at := start; at < end; {
		class := d.classes[at]
		char, width := utf8.DecodeRune(d.src[at:end])
		hide := class == hclscan.Literal || class == hclscan.Comment && hidden
		if class == hclscan.Code && hclscan.IsAlphanumeric(char) {
			for at+width < end && hclscan.IsWordByte(d.src[at+width]) {
				width++
			}
			hide = !startsDefinition(d.src[at+width : end])
		}
		if text := d.src[at : at+width]; hide {
			hidden = true
			line.WriteString(stars(string(text)))
		} else {
			line.Write(text)
		}
		at += width
	}
	return line.String()
}

// startsDefinition reports whether the word before rest names an attribute, a
// block or a function. Any other word may be a secret that lacks its quotes.
func startsDefinition(rest []byte) bool {
	next := bytes.TrimLeft(rest, " ")
	if len(next) == 0 {
		return false
	}
	if len(next) == len(rest) {
		return bytes.HasPrefix(next, []byte(`("`)) || bytes.HasPrefix(next, []byte(`="`))
	}
	return strings.IndexByte(`={"`, next[0]) >= 0
}

// Format returns src in the canonical layout, as UTF-8 with LF line ends. A
// JSON file is checked, and keeps its layout.
func Format(name string, src []byte) ([]byte, diag.List) {
	r := &run{Config: newConfig(Source{}, Inputs{})}
	doc, body := r.parse(name, "", src, configurationFile)
	switch {
	case body == nil:
		return nil, r.diagnostics()
	case doc.json:
		return doc.src, nil
	default:
		return hclwrite.Format(doc.src), nil
	}
}

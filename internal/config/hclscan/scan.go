// Package hclscan prepares text for HCL's parser: it fixes the encoding, limits the
// size and the nesting, and tells code from literals and comments.
package hclscan

import (
	"bytes"
	"encoding/json"
	"errors"
	"strings"
	"unicode/utf8"
)

// HCL's parser recurses without limit, and a stack overflow cannot be
// recovered from. So the nesting is measured first. HCL's own lexer would do, but it
// takes gigabytes for a file of brackets and doubles the time of a normal load.

// MaxNesting is the limit.
const MaxNesting = 200

// TooDeepDetail explains the nesting limit in a diagnostic.
const TooDeepDetail = "Brackets, templates and chains of operators may nest 200 deep. Split the expression with locals."

// ErrTooDeep is the error for text over the nesting limit.
var ErrTooDeep = errors.New("it nests more than 200 deep")

// Class is what a byte of source is part of.
type Class byte

// The classes.
const (
	Code Class = iota
	Literal
	Comment
	Public // known not to be a secret
)

// Context is the construct that the scanner is in.
type Context byte

// The contexts. A scan starts in one of the exported ones.
const (
	InBody       Context = iota // a file, block or object: a newline ends an expression
	InExpression                // any other code
	inDirective                 // %{ … }
	inQuotes
	inHeredoc
	InTemplate // a whole text that is a template
)

// frame is one open bracket or template.
type frame struct {
	kind    Context
	closer  byte
	marker  []byte // ends a heredoc
	chain   int    // operators in this expression, or open directives in this template
	indexes int    // [ ] in a row
	started bool   // a word has been seen
}

type scanner struct {
	src          []byte
	classes      []Class
	at           int
	frames       []frame
	depth        int
	noCommentEnd bool
}

// Native classifies the bytes of native syntax. tooDeep is the offset at
// which it exceeds the nesting limit, or -1.
func Native(src []byte, outermost Context) (classes []Class, tooDeep int) {
	s, tooDeep := scanNative(src, outermost)
	return s.classes, tooDeep
}

// Open reports whether an expression ends inside a bracket or a heredoc, but not
// inside quotes, which cannot span lines.
func Open(src []byte) bool {
	s, tooDeep := scanNative(src, InExpression)
	return tooDeep < 0 && len(s.frames) > 1 && s.top().kind != inQuotes
}

func scanNative(src []byte, outermost Context) (s *scanner, tooDeep int) {
	s = &scanner{src: src, classes: make([]Class, len(src)), frames: []frame{{kind: outermost}}}
	for s.at < len(src) {
		start := s.at
		if s.top().kind >= inQuotes {
			s.template()
		} else {
			s.code()
		}
		if s.depth > MaxNesting {
			return s, start
		}
	}
	return s, -1
}

// NestsTooDeep reports whether native syntax exceeds the nesting limit.
func NestsTooDeep(src []byte, outermost Context) bool {
	_, tooDeep := Native(src, outermost)
	return tooDeep >= 0
}

func (s *scanner) top() *frame { return &s.frames[len(s.frames)-1] }

func (s *scanner) sees(prefix string) bool {
	return len(s.src)-s.at >= len(prefix) && string(s.src[s.at:s.at+len(prefix)]) == prefix
}

func (s *scanner) take(n int, class Class) {
	for end := min(s.at+n, len(s.src)); s.at < end; s.at++ {
		s.classes[s.at] = class
	}
}

func (s *scanner) restOfLine() []byte {
	line, _, _ := bytes.Cut(s.src[s.at:], []byte("\n"))
	return line
}

func (s *scanner) push(width int, f frame) {
	s.at += width
	s.frames = append(s.frames, f)
	s.depth++
}

func (s *scanner) pop(width int) {
	s.at += width
	s.setChain(s.top(), 0, 0)
	s.frames = s.frames[:len(s.frames)-1]
	s.depth--
}

func (s *scanner) setChain(f *frame, chain, indexes int) {
	s.depth += chain - f.chain + indexes - f.indexes
	f.chain, f.indexes = chain, indexes
}

func (s *scanner) code() {
	top := s.top()
	switch c := s.src[s.at]; {
	case isLetter(c):
		s.word()
	case isDigit(c):
		s.number()
	case c == '#' || s.sees("//"):
		s.take(len(s.restOfLine()), Comment)
	case s.sees("/*") && s.blockComment():
	case s.sees("<<") && s.heredoc():
	case c == '"':
		s.push(1, frame{kind: inQuotes})
	case c == '{':
		s.push(1, frame{kind: InBody, closer: '}'})
	case c == '(':
		s.push(1, frame{kind: InExpression, closer: ')'})
	case c == '[':
		s.push(1, frame{kind: InExpression, closer: ']'})
	case c == top.closer && len(s.frames) > 1:
		s.pop(1)
		if outer := s.top(); c == ']' {
			s.setChain(outer, outer.chain, outer.indexes+1)
		}
	case c == ',' || c == '\n' && top.kind == InBody:
		s.at++
		s.setChain(top, 0, 0)
	case s.sees("==") || s.sees("&&") || s.sees("||"):
		s.at += 2
		s.setChain(top, top.chain+1, 0)
	case strings.IndexByte("+-*/%!?<>", c) >= 0:
		s.at++
		s.setChain(top, top.chain+1, 0)
	default:
		s.at++
	}
}

func (s *scanner) word() {
	start := s.at
	for s.at < len(s.src) && IsWordByte(s.src[s.at]) {
		s.at++
	}
	top := s.top()
	if top.started {
		return
	}
	top.started = true
	switch word := string(s.src[start:s.at]); {
	case top.kind == InBody && word == "for":
		top.kind = InExpression
	case top.kind == inDirective:
		template := &s.frames[len(s.frames)-2]
		switch word {
		case "if", "for":
			s.setChain(template, template.chain+1, 0)
		case "endif", "endfor":
			s.setChain(template, max(template.chain-1, 0), 0)
		}
	}
}

// number takes the exponent too, or the e of 1e1-1-1 would start one long word.
func (s *scanner) number() {
	for s.at < len(s.src) && (isDigit(s.src[s.at]) || strings.IndexByte(".eE", s.src[s.at]) >= 0) {
		s.at++
	}
}

func (s *scanner) blockComment() bool {
	if s.noCommentEnd {
		return false
	}
	length := bytes.Index(s.src[s.at+2:], []byte("*/"))
	if s.noCommentEnd = length < 0; s.noCommentEnd {
		return false
	}
	s.take(length+4, Comment)
	return true
}

func (s *scanner) heredoc() bool {
	rest := bytes.TrimPrefix(s.src[s.at+2:], []byte("-"))
	length := 0
	for length < len(rest) && (IsWordByte(rest[length]) || rest[length] >= utf8.RuneSelf) {
		length++
	}
	marker, after := rest[:length], bytes.TrimPrefix(rest[length:], []byte("\r"))
	if !bytes.HasPrefix(after, []byte("\n")) || !ValidName(string(marker)) {
		return false
	}
	s.push(len(s.src)-len(after)+1-s.at, frame{kind: inHeredoc, marker: marker})
	return true
}

func (s *scanner) template() {
	switch top := s.top(); {
	case top.kind == inHeredoc && s.src[s.at-1] == '\n' && bytes.Equal(bytes.TrimSpace(s.restOfLine()), top.marker):
		s.pop(len(s.restOfLine()))
	case top.kind == inQuotes && s.src[s.at] == '"':
		s.pop(1)
	case top.kind == inQuotes && s.src[s.at] == '\\':
		s.take(2, Literal)
	case s.sees("$${") || s.sees("%%{"):
		s.take(3, Literal)
	case s.sees("${"):
		s.push(2, frame{kind: InExpression, closer: '}'})
	case s.sees("%{"):
		s.push(2, frame{kind: inDirective, closer: '}'})
	default:
		s.take(1, Literal)
	}
}

// JSON is [Native] for JSON. With templates, nesting inside strings counts too.
func JSON(src []byte, templates bool) (classes []Class, tooDeep int) {
	s := scanner{src: src, classes: make([]Class, len(src)), frames: []frame{{}}}
	for s.at < len(src) {
		start := s.at
		switch c := src[s.at]; {
		case c == '[':
			s.push(1, frame{closer: ']'})
		case c == '{':
			s.push(1, frame{closer: '}'})
		case c == s.top().closer && len(s.frames) > 1:
			s.pop(1)
		case c == '"':
			quoted := s.jsonString()
			var text string
			if templates && len(quoted) > MaxNesting && json.Unmarshal(quoted, &text) == nil && NestsTooDeep([]byte(text), InTemplate) {
				return s.classes, start
			}
		default:
			s.at++
		}
		if s.depth > MaxNesting {
			return s.classes, start
		}
	}
	return s.classes, -1
}

func (s *scanner) jsonString() []byte {
	start := s.at
	for s.at++; s.at < len(s.src) && s.src[s.at] != '"' && s.src[s.at] >= ' '; {
		if s.sees(`\"`) || s.sees(`\\`) {
			s.take(1, Literal)
		}
		s.take(1, Literal)
	}
	s.at = min(s.at+1, len(s.src))
	return s.src[start:s.at]
}

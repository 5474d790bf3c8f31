package model

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Selector is a sandbox's name as a user types it. Where it leaves a key out, it
// selects every member of that block, or every instance of that module.
type Selector struct {
	text string

	// There may be several: test.unit/a is a member of test, or a sandbox of the module test.
	readings []reading
}

// reading is one meaning of a name. With no sandbox, it means all that a module has.
type reading struct {
	modules []pattern
	sandbox pattern
}

type pattern struct {
	Segment
	unquoted bool // the key, as in shard.2, may be an index or a string
}

// ParseSelector reads web, shard[2], py["3.12"], shard.2 or py.3.12, each with an optional
// "sandbox." in front. In a module those are team/web or module.team.sandbox.web,
// and all of its sandboxes are team/ or module.team.
func ParseSelector(text string) (Selector, error) {
	s := Selector{text: text}
	long, isLong := readLong(text)
	if isLong {
		s.readings = append(s.readings, long)
	}
	// A block may itself be named "sandbox" or "module", as in sandbox.2.
	if !isLong || len(long.modules) > 0 || strings.Contains(text, "/") {
		s.readings = append(s.readings, readShort(text)...)
	}
	if len(s.readings) == 0 {
		return Selector{}, fmt.Errorf(`%q is not a sandbox's name: write web, shard[2], py["3.12"], py.3.12 or team/web`, text)
	}
	return s, nil
}

func readLong(text string) (r reading, ok bool) {
	for strings.HasPrefix(text, modulePrefix) {
		module, rest, ok := cutModule(text[len(modulePrefix):]+".", '.')
		if !ok {
			return r, false
		}
		if r.modules = append(r.modules, module); rest == "" {
			return r, true
		}
		text = rest[:len(rest)-1]
	}
	text, hasPrefix := strings.CutPrefix(text, sandboxPrefix)
	r.sandbox, ok = readSandbox(text)
	return r, hasPrefix && ok
}

func readShort(text string) (readings []reading) {
	var modules []pattern
	for {
		if sandbox, ok := readSandbox(text); ok || text == "" && len(modules) > 0 {
			readings = append(readings, reading{slices.Clip(modules), sandbox})
		}
		module, rest, ok := cutModule(text, '/')
		if !ok {
			return readings
		}
		modules, text = append(modules, module), rest
	}
}

// cutName avoids a regexp, since compiling one would slow every start of sbx.
func cutName(text string) (name, rest string, ok bool) {
	rest = strings.TrimLeftFunc(text, func(r rune) bool { return unicode.In(r, unicode.L, unicode.N, unicode.M, unicode.Pc) || r == '-' })
	first, _ := utf8.DecodeRuneInString(text)
	return text[:len(text)-len(rest)], rest, unicode.IsLetter(first) || first == '_'
}

// cutModule reads a module's name and key, and the separator that follows them.
func cutModule(text string, separator byte) (module pattern, rest string, ok bool) {
	name, rest, ok := cutName(text)
	if !ok {
		return module, "", false
	}
	var end int // of the key
	switch {
	case strings.HasPrefix(rest, `["`):
		quoted, _ := strconv.QuotedPrefix(rest[1:]) // withKey refuses a bad one
		end = len("[]") + len(quoted)
	case strings.HasPrefix(rest, "["):
		end = strings.IndexByte(rest, ']') + 1
	default:
		end = strings.IndexByte(rest, separator)
	}
	if end < 0 || end >= len(rest) || rest[end] != separator {
		return module, "", false
	}
	module, ok = withKey(name, rest[:end])
	return module, rest[end+1:], ok
}

func readSandbox(text string) (pattern, bool) {
	name, key, ok := cutName(text)
	if !ok {
		return pattern{}, false
	}
	return withKey(name, key)
}

// withKey reads what follows a name: nothing, or a key after a dot or in brackets.
func withKey(name, key string) (pattern, bool) {
	p := pattern{Segment: Segment{Name: name, Kind: StringKey}, unquoted: true}
	switch {
	case len(key) > 1 && key[0] == '.':
		p.Key = key[1:]
	case len(key) > 2 && key[0] == '[' && key[len(key)-1] == ']':
		if p.Key = key[1 : len(key)-1]; p.Key[0] == '"' {
			var err error
			p.Key, err = strconv.Unquote(p.Key)
			return pattern{Segment: p.Segment}, err == nil
		}
	default:
		return pattern{Segment: Segment{Name: name}}, key == ""
	}
	if index, err := strconv.Atoi(p.Key); err == nil && index >= 0 && strconv.Itoa(index) == p.Key {
		p.Kind, p.Index, p.Key = IndexKey, index, ""
	}
	return p, true
}

func (p pattern) matches(s Segment) bool {
	switch {
	case p.Name != s.Name:
		return false
	case p.Kind == NoKey:
		return true
	case p.unquoted:
		return s.Kind != NoKey && s.KeyText() == p.KeyText()
	default:
		return s == p.Segment
	}
}

func (r reading) path() Path {
	path := Path{Sandbox: r.sandbox.Segment}
	for _, module := range r.modules {
		path.Modules = append(path.Modules, module.Segment)
	}
	return path
}

func (r reading) matches(path Path) bool {
	if r.sandbox.Name == "" {
		return len(path.Modules) >= len(r.modules) && slices.EqualFunc(r.modules, path.Modules[:len(r.modules)], pattern.matches)
	}
	return r.sandbox.matches(path.Sandbox) && slices.EqualFunc(r.modules, path.Modules, pattern.matches)
}

// Matches reports whether the selector covers a.
func (s Selector) Matches(a Address) bool {
	path := a.Path()
	return slices.ContainsFunc(s.readings, func(r reading) bool { return r.matches(path) })
}

// Reaches reports whether the selector could cover a member of a block.
func (s Selector) Reaches(block string) bool {
	path := Address{Block: block}.Path()
	return slices.ContainsFunc(s.readings, func(r reading) bool {
		r.sandbox.Kind = NoKey
		return r.matches(path)
	})
}

// Block is the one block that the selector points into, unless it may lead into a module.
func (s Selector) Block() (name string, only bool) {
	return s.readings[0].sandbox.Name, len(s.readings) == 1 && len(s.readings[0].modules) == 0
}

// MayBeInModule reports whether the name can be read as leading into a module.
func (s Selector) MayBeInModule() bool {
	return slices.ContainsFunc(s.readings, func(r reading) bool { return len(r.modules) > 0 })
}

// Unnamed lists the names and keys of an address that the selector covers, but leaves out.
// They tell the sandboxes that it covers apart.
func (s Selector) Unnamed(a Address) (words []string) {
	path := a.Path()
	at := slices.IndexFunc(s.readings, func(r reading) bool { return r.matches(path) })
	if at < 0 {
		return nil
	}
	named := s.readings[at].path().segments()
	for i, segment := range path.segments() {
		if i >= len(named) {
			words = append(words, segment.Name)
		}
		if segment.Kind != NoKey && (i >= len(named) || named[i].Kind == NoKey) {
			words = append(words, segment.KeyText())
		}
	}
	return words
}

// String is the selector as an address, or as it was typed if that has several meanings.
func (s Selector) String() string {
	if len(s.readings) != 1 {
		return s.text
	}
	return s.readings[0].path().String()
}

// Short is the selector as [Address.Short] would write it.
func (s Selector) Short() string { return s.readings[0].path().Address().Short() }

// HasKey reports whether the selector names one member, not a whole block.
func (s Selector) HasKey() bool { return s.readings[0].sandbox.Kind != NoKey }

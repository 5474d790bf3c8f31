// Package model holds the values that the core's parts pass to each other:
// addresses, specs and records. It does no I/O.
package model

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// KeyKind is the kind of key that distinguishes a block's members.
type KeyKind int

// The kinds of key, in the order that addresses sort.
const (
	NoKey     KeyKind = iota
	IndexKey          // count
	StringKey         // for_each
)

// Address names one declared sandbox. It prints as HCL would refer to it.
type Address struct {
	// Block is the block's name, after those of the modules that it is in, as in
	// team["a"]/box. So each instance of a module has blocks of its own.
	Block string

	Kind  KeyKind
	Index int    // for IndexKey
	Key   string // for StringKey
}

// Segment is one part of an address: an instance of a module, or the sandbox.
type Segment struct {
	Name  string
	Kind  KeyKind
	Index int
	Key   string
}

const (
	sandboxPrefix = "sandbox."
	modulePrefix  = "module."
)

func (s Segment) String() string {
	switch s.Kind {
	case IndexKey:
		return s.Name + "[" + strconv.Itoa(s.Index) + "]"
	case StringKey:
		return s.Name + "[" + strconv.Quote(s.Key) + "]"
	default:
		return s.Name
	}
}

// KeyText is the key with no quoting, or "" if there is none.
func (s Segment) KeyText() string {
	if s.Kind == IndexKey {
		return strconv.Itoa(s.Index)
	}
	return s.Key
}

func (s Segment) compare(t Segment) int {
	return cmp.Or(cmp.Compare(s.Name, t.Name), cmp.Compare(s.Kind, t.Kind), cmp.Compare(s.Index, t.Index), cmp.Compare(s.Key, t.Key))
}

// Path leads through modules to a sandbox. If that has no name, it leads to the last module.
type Path struct {
	Modules []Segment
	Sandbox Segment
}

func (p Path) String() string {
	var parts []string
	for _, module := range p.Modules {
		parts = append(parts, modulePrefix+module.String())
	}
	if p.Sandbox.Name != "" {
		parts = append(parts, sandboxPrefix+p.Sandbox.String())
	}
	return strings.Join(parts, ".")
}

// Address is where the path leads. That of a module has a Block that ends in a slash.
func (p Path) Address() Address {
	var block strings.Builder
	for _, module := range p.Modules {
		block.WriteString(module.String() + "/")
	}
	return Address{block.String() + p.Sandbox.Name, p.Sandbox.Kind, p.Sandbox.Index, p.Sandbox.Key}
}

func (p Path) segments() []Segment {
	if p.Sandbox.Name == "" {
		return slices.Clone(p.Modules)
	}
	return append(slices.Clone(p.Modules), p.Sandbox)
}

// Path takes the address apart.
func (a Address) Path() Path {
	path := Path{Sandbox: a.member()}
	for a.InModule() {
		module, rest, ok := cutModule(path.Sandbox.Name, '/')
		if !ok {
			break
		}
		path.Modules, path.Sandbox.Name = append(path.Modules, module.Segment), rest
	}
	return path
}

// InModule reports whether a module declares the sandbox.
func (a Address) InModule() bool { return strings.Contains(a.Block, "/") }

func (a Address) member() Segment { return Segment{a.Block, a.Kind, a.Index, a.Key} }

func (a Address) String() string { return a.Path().String() }

// Short is the address as commands take it: web, shard[2] or team["a"]/box.
func (a Address) Short() string { return a.member().String() }

// Dotted is Short as people type it, with dots, so that a shell needs no quotes.
func (a Address) Dotted() string {
	path := a.Path()
	var parts []string
	for i, s := range path.segments() {
		if s.Kind == NoKey || i < len(path.Modules) && (s.KeyText() == "" || strings.Contains(s.Key, "/")) {
			parts = append(parts, s.String())
		} else {
			parts = append(parts, s.Name+"."+s.KeyText())
		}
	}
	return strings.Join(parts, "/")
}

// Words lists the names and the keys in the address, in order.
func (a Address) Words() (words []string) {
	for _, s := range a.Path().segments() {
		if words = append(words, s.Name); s.Kind != NoKey {
			words = append(words, s.KeyText())
		}
	}
	return words
}

// KeyText is the member's key with no quoting, or "" if it has none.
func (a Address) KeyText() string { return a.member().KeyText() }

// Compare orders addresses by module, block and key, indexes numerically.
func (a Address) Compare(b Address) int {
	if a.Block == b.Block || !a.InModule() && !b.InModule() {
		return a.member().compare(b.member())
	}
	p, q := a.Path(), b.Path()
	return cmp.Or(slices.CompareFunc(p.Modules, q.Modules, Segment.compare), p.Sandbox.compare(q.Sandbox))
}

// MarshalText implements [encoding.TextMarshaler].
func (a Address) MarshalText() ([]byte, error) {
	return []byte(a.String()), nil
}

// UnmarshalText reads what MarshalText wrote.
func (a *Address) UnmarshalText(text []byte) error {
	read, ok := readLong(string(text))
	if !ok || read.sandbox.Name == "" {
		return fmt.Errorf("%q is not a sandbox's address", text)
	}
	*a = read.path().Address()
	return nil
}

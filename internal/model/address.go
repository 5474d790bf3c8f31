// Package model holds the values that the core's parts pass to each other:
// addresses, specs and records. It does no I/O.
package model

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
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
	Block string
	Kind  KeyKind
	Index int    // for IndexKey
	Key   string // for StringKey
}

const addressPrefix = "sandbox."

func (a Address) String() string {
	return addressPrefix + a.Short()
}

// Short is the address without its "sandbox." prefix.
func (a Address) Short() string {
	switch a.Kind {
	case IndexKey:
		return a.Block + "[" + strconv.Itoa(a.Index) + "]"
	case StringKey:
		return a.Block + "[" + strconv.Quote(a.Key) + "]"
	default:
		return a.Block
	}
}

// Dotted is Short as people type it, with a dot, so that a shell needs no quotes.
func (a Address) Dotted() string {
	if a.Kind == NoKey {
		return a.Block
	}
	return a.Block + "." + a.KeyText()
}

// KeyText is the member's key with no quoting, or "" if it has none.
func (a Address) KeyText() string {
	if a.Kind == IndexKey {
		return strconv.Itoa(a.Index)
	}
	return a.Key
}

// Compare orders addresses by block and then by key, indexes numerically.
func (a Address) Compare(b Address) int {
	return cmp.Or(
		cmp.Compare(a.Block, b.Block),
		cmp.Compare(a.Kind, b.Kind),
		cmp.Compare(a.Index, b.Index),
		cmp.Compare(a.Key, b.Key),
	)
}

// MarshalText implements [encoding.TextMarshaler].
func (a Address) MarshalText() ([]byte, error) {
	return []byte(a.String()), nil
}

// UnmarshalText reads what MarshalText wrote.
func (a *Address) UnmarshalText(text []byte) error {
	selector, err := ParseSelector(string(text))
	*a = selector.address
	return err
}

// Selector is a sandbox's name as a user types it. With no key it selects
// every member of a block.
type Selector struct {
	address Address
	// An unquoted key, as in shard.2, may be an index or a string.
	unquoted bool
}

// splitName splits a name into its block and the key that follows a dot or is in
// brackets. It avoids a regexp, since compiling one would slow every start of sbx.
func splitName(text string) (block, dotted, bracketed string, ok bool) {
	rest := strings.TrimLeftFunc(text, func(r rune) bool { return unicode.In(r, unicode.L, unicode.N, unicode.M) || r == '_' || r == '-' })
	block = text[:len(text)-len(rest)]
	if first, _ := utf8.DecodeRuneInString(block); !unicode.IsLetter(first) && first != '_' {
		return "", "", "", false
	}
	switch {
	case len(rest) > 1 && rest[0] == '.':
		return block, rest[1:], "", true
	case len(rest) > 2 && rest[0] == '[' && rest[len(rest)-1] == ']':
		return block, "", rest[1 : len(rest)-1], true
	default:
		return block, "", "", rest == ""
	}
}

// ParseSelector reads web, shard[2], py["3.12"], shard.2 or py.3.12, each with
// an optional "sandbox." in front.
func ParseSelector(text string) (Selector, error) {
	block, dotted, bracketed, ok := splitName(strings.TrimPrefix(text, addressPrefix))
	if !ok {
		// A block that is itself named "sandbox", as in sandbox.2.
		block, dotted, bracketed, ok = splitName(text)
	}
	if !ok {
		return Selector{}, fmt.Errorf(`%q is not a sandbox's name: write web, shard[2], py["3.12"] or py.3.12`, text)
	}
	key := dotted + bracketed
	if key == "" {
		return Selector{address: Address{Block: block}}, nil
	}
	if strings.HasPrefix(bracketed, `"`) {
		unquoted, err := strconv.Unquote(bracketed)
		if err != nil {
			return Selector{}, fmt.Errorf("the key in %s is not a well-formed string", text)
		}
		return Selector{address: Address{Block: block, Kind: StringKey, Key: unquoted}}, nil
	}
	if index, err := strconv.Atoi(key); err == nil && index >= 0 && strconv.Itoa(index) == key {
		return Selector{address: Address{Block: block, Kind: IndexKey, Index: index}, unquoted: true}, nil
	}
	return Selector{address: Address{Block: block, Kind: StringKey, Key: key}, unquoted: true}, nil
}

// Block is the name of the block that the selector points into.
func (s Selector) Block() string { return s.address.Block }

// Matches reports whether the selector covers a.
func (s Selector) Matches(a Address) bool {
	switch {
	case a.Block != s.address.Block:
		return false
	case s.address.Kind == NoKey:
		return true
	case s.unquoted:
		return a.Kind != NoKey && a.KeyText() == s.address.KeyText()
	default:
		return a == s.address
	}
}

func (s Selector) String() string { return s.address.String() }

// Short is the selector without its "sandbox." prefix.
func (s Selector) Short() string { return s.address.Short() }

// HasKey reports whether the selector names one member, not a whole block.
func (s Selector) HasKey() bool { return s.address.Kind != NoKey }

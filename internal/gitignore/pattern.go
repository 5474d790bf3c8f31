package gitignore

import "strings"

// pattern is one line of a .gitignore file. General glob libraries differ from
// git over braces, character classes and bytes against runes, hence this one.
type pattern struct {
	segments    []segment
	anchored    bool // it matches a whole path, not just the last name
	foldersOnly bool
	negated     bool
}

// segment matches one name in a path, or any number of them if it is "**".
type segment []token

// token is a star, or matches one byte of a set.
type token struct {
	star bool
	set  byteSet
}

type byteSet [4]uint64

func (s *byteSet) has(b byte) bool { return s[b/64]&(1<<(b%64)) != 0 }

func (s *byteSet) add(low, high byte) {
	for b := int(low); b <= int(high); b++ {
		s[b/64] |= 1 << (b % 64)
	}
}

// addRange, if case is ignored, also adds the lower case of the letters in it.
func (s *byteSet) addRange(low, high byte, ignoreCase bool) {
	s.add(low, high)
	if low, high = max(low, 'A'), min(high, 'Z'); ignoreCase && low <= high {
		s.add(low+'a'-'A', high+'a'-'A')
	}
}

// fold makes a capital match if its lower case does. So as in git, one that is
// escaped or stands alone in brackets matches nothing.
func (s *byteSet) fold() {
	const capitals = (1<<26 - 1) << ('A' - 64)
	s[1] = s[1]&^capitals | s[1]>>('a'-'A')&capitals
}

// parsePattern fails on a blank line, a comment or a malformed pattern, none
// of which git matches against anything.
func parsePattern(line string, ignoreCase bool) (p pattern, ok bool) {
	if strings.HasPrefix(line, "#") {
		return p, false
	}
	line, p.negated = strings.CutPrefix(trimUnescapedSpaces(line), "!")
	line, p.foldersOnly = strings.CutSuffix(line, "/")
	p.anchored = strings.Contains(line, "/")
	if line = strings.TrimPrefix(line, "/"); line == "" {
		return p, false
	}

	var current segment
	for line != "" {
		var next token
		first := line[0]
		if ignoreCase {
			first = lowerASCII(line[:1])[0]
		}
		switch line = line[1:]; first {
		case '*':
			next.star = true
		case '?':
			next.set.add(0, 255)
		case '[':
			if next.set, line, ok = parseBracket(line, ignoreCase); !ok {
				return p, false
			}
		case '\\':
			if line == "" {
				return p, false
			}
			first, line = line[0], line[1:]
			fallthrough
		default:
			if first == '/' {
				p.segments, current = append(p.segments, current), nil
				continue
			}
			next.set.add(first, first)
		}
		if ignoreCase {
			next.set.fold()
		}
		current = append(current, next)
	}
	if p.anchored && current.spansFolders() {
		// "a/**" is what is inside a, not a itself.
		p.segments = append(p.segments, segment{{star: true}})
	}
	p.segments = append(p.segments, current)
	return p, true
}

func trimUnescapedSpaces(line string) string {
	trimmed := strings.TrimRight(line, " ")
	backslashes := len(trimmed) - len(strings.TrimRight(trimmed, `\`))
	if backslashes%2 == 1 && trimmed != line {
		return trimmed + " "
	}
	return trimmed
}

// parseBracket reads a set of bytes, starting after its "[".
func parseBracket(text string, ignoreCase bool) (set byteSet, rest string, ok bool) {
	negated := strings.HasPrefix(text, "!") || strings.HasPrefix(text, "^")
	if negated {
		text = text[1:]
	}
	var low byte // the byte before, if it can start a range
	for first := true; first || !strings.HasPrefix(text, "]"); first = false {
		if name, after, isClass := cutClass(text); isClass {
			ranges := classRanges(name)
			if ranges == "" {
				return set, "", false
			}
			for ; ranges != ""; ranges = ranges[2:] {
				set.addRange(ranges[0], ranges[1], ignoreCase)
			}
			low, text = 0, after
			continue
		}
		isRange := low != 0 && len(text) > 1 && text[0] == '-' && text[1] != ']'
		if isRange {
			text = text[1:]
		}
		if text = strings.TrimPrefix(text, `\`); text == "" {
			return set, "", false
		}
		if isRange {
			set.addRange(low, text[0], ignoreCase)
			low = 0
		} else {
			low = text[0]
			set.add(low, low)
		}
		text = text[1:]
	}
	if negated {
		for i := range set {
			set[i] = ^set[i]
		}
	}
	return set, text[1:], true
}

// cutClass removes a leading class, such as "[:digit:]".
func cutClass(text string) (name, rest string, ok bool) {
	text, opened := strings.CutPrefix(text, "[:")
	name, rest, closed := strings.Cut(text, "]")
	name, named := strings.CutSuffix(name, ":")
	return name, rest, opened && closed && named
}

// classRanges returns pairs of first and last bytes, or "" for no such class.
func classRanges(name string) string {
	return map[string]string{
		"alnum": "09AZaz", "alpha": "AZaz", "blank": "\t\t  ", "cntrl": "\x00\x1f\x7f\x7f",
		"digit": "09", "graph": "!~", "lower": "az", "print": " ~",
		"punct": "!/:@[`{~", "space": "\t\n\r\r  ", "upper": "AZ", "xdigit": "09AFaf",
	}[name]
}

// matches takes a path's names, from the folder that the pattern applies to.
func (p *pattern) matches(names []string, isFolder bool) bool {
	switch {
	case p.foldersOnly && !isFolder:
		return false
	case !p.anchored:
		return p.segments[0].matches(names[len(names)-1])
	}
	return matchSequence(len(p.segments), len(names),
		func(i int) bool { return p.segments[i].spansFolders() },
		func(i, j int) bool { return p.segments[i].matches(names[j]) })
}

// mayMatchBelow reports whether a path in a folder could match.
func (p *pattern) mayMatchBelow(folder []string) bool {
	if !p.anchored {
		return true
	}
	for i, name := range folder {
		switch {
		case p.segments[i].spansFolders():
			return true
		case i == len(p.segments)-1 || !p.segments[i].matches(name):
			return false
		}
	}
	return true
}

func (s segment) spansFolders() bool {
	for i := range s {
		if !s[i].star {
			return false
		}
	}
	return len(s) > 1
}

func (s segment) matches(name string) bool {
	// Most patterns are a name or "*.ext", and fail on the last byte.
	if last := len(s) - 1; last < 0 || !s[last].star && !s[last].set.has(name[len(name)-1]) {
		return false
	}
	return matchSequence(len(s), len(name),
		func(i int) bool { return s[i].star },
		func(i, j int) bool { return s[i].set.has(name[j]) })
}

// matchSequence matches parts against items, where a wild part takes any number
// of items and another takes one that it fits. Only the latest wild part is
// ever retried, so no pattern takes exponential time.
func matchSequence(parts, items int, wild func(part int) bool, fits func(part, item int) bool) bool {
	part, item, retryPart, retryItem := 0, 0, -1, 0
	for item < items {
		switch {
		case part < parts && wild(part):
			part++
			retryPart, retryItem = part, item
		case part < parts && fits(part, item):
			part, item = part+1, item+1
		case retryPart >= 0:
			retryItem++
			part, item = retryPart, retryItem
		default:
			return false
		}
	}
	for part < parts && wild(part) {
		part++
	}
	return part == parts
}

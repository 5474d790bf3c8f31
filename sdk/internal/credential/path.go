package credential

import (
	"errors"
	"net/url"
	"strings"
	"unicode"
	"unicode/utf8"
)

func checkPattern(pattern string) error {
	switch {
	case !strings.HasPrefix(pattern, "/"):
		return errors.New("must start with /")
	case strings.Contains(pattern, "?"):
		return errors.New("has a query, and only paths are compared")
	case strings.Contains(pattern, "%"):
		return errors.New("has an escape; write the character itself")
	}
	if fault := ambiguity(&url.URL{Path: pattern}, true); fault != "" {
		return errors.New("can match no request, since it " + fault)
	}
	return nil
}

// ambiguity says how a server could take a path for another. Such a path is refused rather
// than normalised, since servers do not agree on how. Without strict, it leaves what ordinary
// clients send and only matters to a rule about paths, such as npm's /@scope%2fname.
func ambiguity(u *url.URL, strict bool) string {
	switch path := u.Path; {
	case !strings.HasPrefix(path, "/"):
		return "does not start with /"
	case strings.ContainsFunc(path, unicode.IsControl) || strings.Contains(path, `\`):
		return "has a backslash or a control character"
	case hasDotSegment(path):
		return "has a segment of dots"
	case !strict:
		return ""
	case strings.Contains(strings.ToLower(u.RawPath), "%2f"):
		return "has an encoded slash"
	case strings.Contains(path, "//"):
		return "has an empty segment"
	case strings.ContainsAny(path, "%;?#"):
		return "has one of % ; ? # in a segment"
	case !utf8.ValidString(path):
		return "is not UTF-8"
	default:
		return ""
	}
}

// hasDotSegment counts "..;x", which Java's servers read as "..", and ".. ", which Windows does.
func hasDotSegment(path string) bool {
	for segment := range strings.SplitSeq(path, "/") {
		if segment, _, _ = strings.Cut(segment, ";"); strings.Contains(segment, ".") && strings.Trim(segment, ". ") == "" {
			return true
		}
	}
	return false
}

// MatchPath reports whether a pattern, in which * is any text, matches a whole path.
func MatchPath(pattern, path string) bool {
	first, rest, starred := strings.Cut(pattern, "*")
	path, ok := strings.CutPrefix(path, first)
	if !starred {
		return ok && path == ""
	}
	parts := strings.Split(rest, "*")
	for _, part := range parts[:len(parts)-1] {
		if ok {
			_, path, ok = strings.Cut(path, part)
		}
	}
	return ok && strings.HasSuffix(path, parts[len(parts)-1])
}

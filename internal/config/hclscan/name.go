package hclscan

import "unicode"

// ValidName reports whether name is an HCL identifier.
func ValidName(name string) bool {
	for i, char := range name {
		if char != '_' && !unicode.IsLetter(char) && (i == 0 || !continuesName(char)) {
			return false
		}
	}
	return name != ""
}

// continuesName reports whether an identifier can have char after its first character.
func continuesName(char rune) bool {
	return char == '-' || char == '_' || IsAlphanumeric(char) || unicode.In(char, unicode.Mn, unicode.Mc)
}

// ValidVariableName reports whether a shell accepts name for an environment variable.
func ValidVariableName(name string) bool {
	for i := range len(name) {
		if !isLetter(name[i]) && (i == 0 || !isDigit(name[i])) {
			return false
		}
	}
	return name != ""
}

// IsAlphanumeric reports whether char is a letter or a digit.
func IsAlphanumeric(char rune) bool { return unicode.IsLetter(char) || unicode.IsDigit(char) }

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func isLetter(c byte) bool { return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || c == '_' }

// IsWordByte reports whether c is an ASCII character of an identifier.
func IsWordByte(c byte) bool { return isLetter(c) || isDigit(c) || c == '-' }

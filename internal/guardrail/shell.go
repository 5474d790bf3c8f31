package guardrail

import (
	"errors"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// These stand, in a word, for what the shell expands only at run time. They
// are Unicode noncharacters, and one that is typed only makes a check stricter.
const (
	anyWord = '\uFDD0' // stays within its word, like "$x"
	anyText = '\uFDD1' // may become any number of words, like $x
)

// maxNesting keeps the parser, which recurses, within its stack.
const maxNesting = 10_000

// simpleCommand is a program and its arguments, with quotes removed.
type simpleCommand struct {
	words  []string
	source string
}

// simpleCommands finds every command in a line, wherever it is nested.
func simpleCommands(line string) ([]simpleCommand, error) {
	if strings.Count(line, "(")+strings.Count(line, "{")+strings.Count(line, "!") > maxNesting {
		return nil, errors.New("it has too many brackets")
	}
	file, err := syntax.NewParser().Parse(strings.NewReader(line), "")
	if err != nil {
		return nil, err
	}
	var commands []simpleCommand
	syntax.Walk(file, func(node syntax.Node) bool {
		var words []string
		switch node := node.(type) {
		case *syntax.CallExpr:
			for _, word := range node.Args {
				words = append(words, flatten(word))
			}
		case *syntax.DeclClause:
			words = []string{node.Variant.Value, string(anyText)}
		default:
			return true
		}
		start := min(int(node.Pos().Offset()), len(line))
		commands = append(commands, simpleCommand{words, line[start:max(start, min(int(node.End().Offset()), len(line)))]})
		return true
	})
	return commands, nil
}

func flatten(word *syntax.Word) string {
	var text strings.Builder
	for i, part := range word.Parts {
		switch part := part.(type) {
		case *syntax.Lit:
			if !writeUnquoted(&text, part.Value, i == len(word.Parts)-1) {
				return text.String()
			}
		case *syntax.SglQuoted:
			if part.Dollar && strings.Contains(part.Value, `\`) {
				text.WriteRune(anyWord)
			} else {
				text.WriteString(part.Value)
			}
		case *syntax.DblQuoted:
			writeQuoted(&text, part)
		default:
			text.WriteRune(anyText)
		}
	}
	return text.String()
}

// writeUnquoted reports whether the rest of the word can still be determined.
func writeUnquoted(text *strings.Builder, literal string, endsWord bool) bool {
	for i := 0; i < len(literal); i++ {
		rest := literal[i+1:]
		switch c := literal[i]; {
		case c == '\\' && rest != "":
			i++
			text.WriteByte(literal[i])
		case c == '*' || c == '?':
			text.WriteRune(anyWord)
		case c == '[' && (!endsWord || strings.Contains(rest, "]")):
			text.WriteRune(anyWord)
			return false
		case c == '{' && (!endsWord || strings.Contains(rest, ",") || strings.Contains(rest, "..")):
			text.WriteRune(anyText) // bash makes a word of each choice
			return false
		default:
			text.WriteByte(c)
		}
	}
	return true
}

var unescapeQuoted = strings.NewReplacer(`\\`, `\`, `\"`, `"`, `\$`, `$`, "\\`", "`")

func writeQuoted(text *strings.Builder, quoted *syntax.DblQuoted) {
	for _, part := range quoted.Parts {
		literal, isLiteral := part.(*syntax.Lit)
		parameter, isParameter := part.(*syntax.ParamExp)
		switch {
		case isLiteral:
			text.WriteString(unescapeQuoted.Replace(literal.Value))
		case isParameter && (parameter.Index != nil || parameter.Param == nil || parameter.Param.Value == "@"):
			text.WriteRune(anyText) // "$@" and "${list[@]}" split in spite of the quotes
		default:
			text.WriteRune(anyWord)
		}
	}
}

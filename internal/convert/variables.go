package convert

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/compose-spec/compose-go/v2/template"

	"github.com/sbx-provisioner/sbx/internal/envfile"
	"github.com/sbx-provisioner/sbx/internal/starter/draft"
)

// A variable is a ${…} of the source. It stays a variable: in texts, its index stands for it between two marks
// from Unicode's private use area, which pass through Compose's parsers as letters do.
type variable struct {
	source   string // as it was written
	name     string
	fallback string // its value when nothing sets it
	now      string // its value here and now, which may decide something but is never written
	secret   bool
	words    bool // it is split at spaces
	expr     func() draft.Expr
}

const opens, closes = "\ue000", "\ue001"

func (c *converter) mark(v *variable) string {
	c.variables = append(c.variables, v)
	return opens + strconv.Itoa(len(c.variables)-1) + closes
}

func hasVariable(text string) bool { return strings.Contains(text, opens) }

// split returns the variables of a text, and what is around them.
func (c *converter) split(text string) (around []string, variables []*variable) {
	for {
		before, rest, _ := strings.Cut(text, opens)
		number, after, found := strings.Cut(rest, closes)
		index, err := strconv.Atoi(number)
		if !found || err != nil || index < 0 || index >= len(c.variables) {
			return append(around, text), variables
		}
		around, variables, text = append(around, before), append(variables, c.variables[index]), after
	}
}

func (c *converter) replace(text string, with func(*variable) string) string {
	around, variables := c.split(text)
	for i, v := range variables {
		around[i] += with(v)
	}
	return strings.Join(around, "")
}

func (c *converter) source(text string) string {
	return c.replace(text, func(v *variable) string { return v.source })
}

func (c *converter) now(text string) string {
	return c.replace(text, func(v *variable) string { return v.now })
}

func (c *converter) byDefault(text string) string {
	return c.replace(text, func(v *variable) string { return c.byDefault(v.fallback) })
}

// folderOf is [filepath.Dir], for a path in which a variable can be any number of folders.
func (c *converter) folderOf(name string) string {
	if !hasVariable(filepath.Base(name)) {
		return filepath.Dir(name)
	}
	return c.mark(&variable{
		source: "the folder of " + c.source(name), now: filepath.Dir(c.now(name)), fallback: filepath.Dir(c.byDefault(name)),
		expr: func() draft.Expr { return draft.Call("dirname", c.quote(name)) },
	})
}

// expr returns a string, or no value for an empty text.
func (c *converter) expr(text string) draft.Expr {
	if text == "" {
		return ""
	}
	return c.quote(text)
}

func (c *converter) quote(text string) draft.Expr {
	around, variables := c.split(text)
	exprs := make([]draft.Expr, len(variables))
	for i, v := range variables {
		exprs[i] = v.expr()
	}
	return draft.Concat(around, exprs)
}

func (c *converter) number(text string) draft.Expr {
	if n, err := strconv.Atoi(text); err == nil {
		return draft.Int(n)
	}
	if text == "" {
		return ""
	}
	return draft.Call("tonumber", c.quote(text))
}

func (c *converter) list(texts []string) draft.Expr {
	items := make([]draft.Expr, len(texts))
	for i, text := range texts {
		items[i] = c.quote(text)
	}
	return draft.List(items...)
}

func (c *converter) table(texts map[string]string) draft.Expr {
	entries := map[string]draft.Expr{}
	for _, name := range slices.Sorted(maps.Keys(texts)) {
		entries[name] = c.quote(texts[name])
	}
	return draft.Map(entries)
}

// isSecret reports whether a variable of a container should stay out of state: its value comes from outside the file, and either's name suggests it.
func (c *converter) isSecret(name, text string) bool {
	_, variables := c.split(text)
	return slices.ContainsFunc(variables, func(v *variable) bool { return v.secret || looksSecret(name) })
}

func looksSecret(name string) bool {
	return regexp.MustCompile(`(?i)pass|pw(d|_|$)|secret|token|key|credential|auth|salt|private|dsn|ur[il]|conn|(^|_)pat$`).MatchString(name)
}

type local struct {
	name, comment string
	value         draft.Expr
}

// declare returns a reference to a local with that value, under that name if it is free.
func (c *converter) declare(name, comment string, value draft.Expr) draft.Expr {
	name = strings.ReplaceAll(label(strings.ToLower(name)), "-", "_")
	for n, unique := 2, name; ; n, unique = n+1, name+"_"+strconv.Itoa(n) {
		at := slices.IndexFunc(c.locals, func(l local) bool { return l.name == unique })
		if at < 0 {
			c.locals = append(c.locals, local{unique, comment, value})
		}
		if at < 0 || c.locals[at].value == value {
			return draft.Expr("local." + unique)
		}
	}
}

// A scope is where the variables of a Compose file come from: the environment, and then env files, of which the last wins.
type scope struct {
	c      *converter
	files  []string
	values map[string]string
}

// with returns the scope with a further file, which counts less than those that it has.
func (s scope) with(file string) (scope, error) {
	s.files = append([]string{file}, s.files...)
	if info, err := os.Stat(s.c.now(file)); err != nil || info.IsDir() {
		return s, nil //nolint:nilerr // the file is optional, and a folder of that name is Python's
	}
	content, err := readFile(s.c.now(file))
	if err != nil {
		return s, err
	}
	values, err := envfile.Parse(string(content), s.lookup)
	if err != nil {
		return s, fmt.Errorf("%s: %w", file, err)
	}
	maps.Copy(values, s.values)
	s.values = values
	return s, nil
}

func (s scope) lookup(name string) (string, bool) {
	if value, set := s.c.lookupEnv(name); set {
		return value, true
	}
	value, set := s.values[name]
	return value, set
}

// envFiles returns a map for each file, and the names that they have now.
func (c *converter) envFiles(files []envFile) (reads []draft.Expr, names []string) {
	for _, file := range files {
		content, _ := readFile(c.now(file.path)) // loading the configuration will say what is wrong with it
		values, _ := envfile.Parse(string(content), func(string) (string, bool) { return "", false })
		names = slices.AppendSeq(names, maps.Keys(values))

		args := []draft.Expr{c.quote(file.path)}
		if file.scope != nil && strings.Contains(string(content), "$") {
			args = append(args, merged(append(slices.Clone(reads), file.scope.dotenv())))
		}
		read := draft.Call("envfile", args...)
		if file.optional {
			read = draft.Call("fileexists", args[0]) + " ? " + read + " : {}"
		}
		reads = append(reads, read)
	}
	return reads, names
}

func merged(maps []draft.Expr) draft.Expr {
	if len(maps) == 1 {
		return maps[0]
	}
	return draft.Call("merge", maps...)
}

func (s scope) dotenv() draft.Expr {
	var files []envFile
	for _, file := range s.files {
		if info, err := os.Stat(s.c.now(file)); err != nil || !info.IsDir() {
			files = append(files, envFile{path: file, optional: true})
		}
	}
	if files == nil {
		return "{}"
	}
	reads, _ := s.c.envFiles(files)
	return s.c.declare("dotenv", "As in Compose, a variable comes from your environment, or else from here.", merged(reads))
}

func (s scope) read(name string, unset draft.Expr) draft.Expr {
	return draft.Call("env", draft.Quote(name), draft.Call("lookup", s.dotenv(), draft.Quote(name), unset))
}

// inherit stands for a variable that is passed on as it is, and stays unset if it is.
func (s scope) inherit(name string) string {
	return s.c.mark(&variable{source: "${" + name + "}", name: name, expr: func() draft.Expr { return s.read(name, draft.Null) }})
}

// substitute marks the variables of a text.
func (s scope) substitute(text string, _ template.Mapping) (string, error) {
	var out strings.Builder
	for {
		before, rest, found := strings.Cut(text, "$")
		out.WriteString(before)
		switch name := leadingName(rest); {
		case !found:
			return out.String(), nil
		case name != "":
			out.WriteString(s.variable("$"+name, name, "", ""))
			text = rest[len(name):]
		case strings.HasPrefix(rest, "{"):
			end := closingBrace(rest)
			if name = leadingName(rest[1:]); end < 0 || name == "" {
				return "", errors.New("a ${ needs a name and a }. For a dollar sign, write $$")
			}
			tail := rest[1+len(name) : end]
			operator := regexp.MustCompile(`^:?[-+?]`).FindString(tail)
			operand, err := s.substitute(tail[len(operator):], nil)
			if err != nil || operator == "" && tail != "" {
				return "", fmt.Errorf("cannot read $%s. For a dollar sign, write $$", rest[:end+1])
			}
			out.WriteString(s.variable("$"+rest[:end+1], name, operator, operand))
			text = rest[end+1:]
		default:
			out.WriteString("$")
			text = strings.TrimPrefix(rest, "$")
		}
	}
}

func leadingName(text string) string { return regexp.MustCompile(`^[A-Za-z_]\w*`).FindString(text) }

func closingBrace(text string) int {
	depth := 0
	for i, r := range text {
		switch r {
		case '{':
			depth++
		case '}':
			if depth--; depth == 0 {
				return i
			}
		}
	}
	return -1
}

func (s scope) variable(source, name, operator, operand string) string {
	c := s.c
	if name == "PWD" { // sbx also runs from a subfolder
		here, _ := os.Getwd()
		return c.mark(&variable{source: source, name: name, now: here, expr: func() draft.Expr { return "path.root" }})
	}
	if name == "COMPOSE_PROJECT_NAME" && operator == "" {
		operator, operand = "-", c.projectName
	}
	v := &variable{source: source, name: name, secret: looksSecret(name)}
	v.now, _ = template.SubstituteWithOptions(source, s.lookup, template.WithoutLogging) // one that is required and unset is empty for now
	if strings.HasSuffix(operator, "-") {
		v.fallback = operand
	}
	v.expr = func() draft.Expr {
		var value draft.Expr
		switch empty, other := draft.Quote(""), c.quote(operand); {
		case operator == "-":
			value = s.read(name, other)
		case operator == ":-" && c.byDefault(operand) != "":
			value = draft.Call("coalesce", s.read(name, empty), other)
		case operator == ":-" && operand != "": // coalesce fails if all are empty
			value = draft.Call("try", draft.Call("coalesce", s.read(name, empty), other), empty)
		case operator == "?" || operator == ":?":
			value = draft.Call("try", draft.Call("env", draft.Quote(name)), s.dotenv()+"."+draft.Expr(name))
			if operator == ":?" {
				value = draft.Call("coalesce", value)
			}
		case operator == "+":
			value = s.read(name, draft.Null) + " != null ? " + other + ` : ""`
		case operator == ":+":
			value = s.read(name, empty) + ` != "" ? ` + other + ` : ""`
		default:
			value = s.read(name, empty)
		}
		return c.declare(name, "", value)
	}
	return c.mark(v)
}

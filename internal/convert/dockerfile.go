package convert

import (
	"cmp"
	"encoding/json"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// A stage is what a Dockerfile says of the image that it builds, less what its base image adds.
type stage struct {
	base, workdir string
	exposes       []string
	entrypoint    []string
	command       []string
	health        command
}

// inspect reads a build's Dockerfile, for hints. If it cannot, the build will say why.
func (c *converter) inspect(b *build) {
	name := c.now(cmp.Or(b.dockerfile, "Dockerfile"))
	if !filepath.IsAbs(name) {
		name = filepath.Join(c.now(b.context), name)
	}
	content, _ := readFile(name)
	text := regexp.MustCompile(`(?m)^\s*#.*\n|\\[ \t]*\n`).ReplaceAllString(string(content), "")
	stages, current := map[string]*stage{}, new(stage)
	for line := range strings.Lines(text) {
		words := slices.DeleteFunc(strings.Fields(line), func(word string) bool { return strings.HasPrefix(word, "--") })
		if len(words) < 2 {
			continue
		}
		rest := strings.TrimSpace(strings.TrimSpace(line)[len(words[0]):])
		switch strings.ToUpper(words[0]) {
		case "FROM":
			next := *cmp.Or(stages[strings.ToLower(words[1])], &stage{base: words[1]})
			if current = &next; len(words) == 4 {
				stages[strings.ToLower(words[3])] = current
			}
		case "WORKDIR":
			if dir := strings.Trim(rest, `"`); path.IsAbs(dir) {
				current.workdir = path.Clean(dir)
			} else {
				current.workdir = path.Join(current.workdir, dir)
			}
		case "EXPOSE":
			current.exposes = slices.Concat(current.exposes, words[1:])
		case "ENTRYPOINT":
			current.entrypoint, current.command = instruction(rest).words(), nil
		case "CMD":
			current.command = instruction(rest).words()
		case "HEALTHCHECK":
			_, check, _ := strings.Cut(rest, "CMD ")
			current.health = instruction(strings.TrimSpace(check))
		}
	}
	b.stage = *cmp.Or(stages[strings.ToLower(c.now(b.target))], current)
	if !path.IsAbs(b.stage.workdir) || strings.Contains(b.stage.workdir, "$") {
		b.stage.workdir = ""
	}
}

func instruction(text string) (c command) {
	if json.Unmarshal([]byte(text), &c.argv) != nil {
		return command{line: text}
	}
	return c
}

func (c command) words() []string {
	if c.line != "" {
		return []string{"/bin/sh", "-c", c.line}
	}
	return c.argv
}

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
	stages, current := map[string]*stage{}, new(stage)
	var ownCommand bool // an ENTRYPOINT clears only the CMD of an earlier stage
	for _, line := range instructions(string(content)) {
		words := slices.DeleteFunc(strings.Fields(line), func(word string) bool { return strings.HasPrefix(word, "--") })
		if len(words) < 2 {
			continue
		}
		rest := strings.TrimSpace(strings.TrimSpace(line)[len(words[0]):])
		switch strings.ToUpper(words[0]) {
		case "FROM":
			next := *cmp.Or(stages[strings.ToLower(words[1])], &stage{base: words[1]})
			if current, ownCommand = &next, false; len(words) == 4 {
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
			if current.entrypoint = instruction(rest).words(); !ownCommand {
				current.command = nil
			}
		case "CMD":
			current.command, ownCommand = instruction(rest).words(), true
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

// instructions returns each on one line, without comments and here-documents.
func instructions(dockerfile string) (all []string) {
	lines := strings.Split(regexp.MustCompile(`(?m)^\s*#.*\n|\\[ \t]*\n`).ReplaceAllString(dockerfile, ""), "\n")
	hereDocument := regexp.MustCompile(`<<-?["']?(\w+)`)
	for len(lines) > 0 {
		all, lines = append(all, lines[0]), lines[1:]
		for _, match := range hereDocument.FindAllStringSubmatch(all[len(all)-1], -1) {
			end := slices.IndexFunc(lines, func(line string) bool { return strings.TrimLeft(line, "\t") == match[1] })
			lines = lines[end+1:]
		}
	}
	return all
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

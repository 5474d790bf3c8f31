package hostgit

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// Settings are git's settings for which files are ignored and how they are converted and stored.
type Settings struct {
	dir    string
	values map[string]string // by name, whose section and key are in lower case
}

// ReadSettings asks git for the settings that apply in dir, which is the top of
// a work tree or is in none.
func ReadSettings(ctx context.Context, dir string) (Settings, error) {
	const wanted = `^(core\.(excludesfile|attributesfile|ignorecase|autocrlf|eol|filemode|symlinks)|filter\..*\.(clean|process)|lfs\.storage)$`
	s := Settings{dir, map[string]string{}}
	entries, err := Query(ctx, dir, "", "config", "--null", "--get-regexp", wanted)
	for _, entry := range entries {
		name, value, given := strings.Cut(entry, "\n")
		if !given {
			value = "true"
		}
		s.values[name] = value
	}
	for _, name := range []string{"core.excludesfile", "core.attributesfile"} {
		if value := s.values[name]; strings.HasPrefix(value, "%(") || strings.HasPrefix(value, "~") && !strings.HasPrefix(value, "~/") {
			expanded, err := Query(ctx, dir, "", "config", "--null", "--path", "--get", name)
			if err != nil {
				return s, err
			}
			s.values[name] = strings.Join(expanded, "")
		}
	}
	return s, err
}

// GuessSettings is the fallback where git is missing or fails. It finds only
// core.excludesFile, in the user's usual files, and follows no include.
func GuessSettings(dir string) Settings {
	s := Settings{dir, map[string]string{}}
	for _, file := range []string{"/etc/gitconfig", userFile("config"), os.Getenv("HOME") + "/.gitconfig", os.Getenv("GIT_CONFIG_GLOBAL")} {
		text, _ := os.ReadFile(file) // it need not exist
		s.Guess(string(text))
	}
	return s
}

// Guess takes core.excludesFile from a configuration that git has not read.
func (s Settings) Guess(configuration string) {
	setting := regexp.MustCompile(`(?im)^\s*excludesFile[ \t]*=[ \t]*(?:"([^"\r\n]*)"|([^#;\r\n]*))`)
	for _, match := range setting.FindAllStringSubmatch(configuration, -1) {
		s.values["core.excludesfile"] = match[1] + strings.TrimSpace(match[2])
	}
}

// Value returns a setting, or nothing if it is not set.
func (s Settings) Value(name string) string { return s.values[name] }

// Bool reads a setting as git does.
func (s Settings) Bool(name string, unset bool) bool {
	value, set := s.values[name]
	if !set {
		return unset
	}
	return !slices.Contains([]string{"", "false", "no", "off", "0"}, strings.ToLower(value))
}

// HasFilter reports whether a filter of this name changes what is committed.
func (s Settings) HasFilter(name string) bool {
	return s.values["filter."+name+".clean"] != "" || s.values["filter."+name+".process"] != ""
}

// HasFilters reports whether any filter is configured.
func (s Settings) HasFilters() bool {
	for name := range s.values {
		if strings.HasPrefix(name, "filter.") {
			return true
		}
	}
	return false
}

// ExcludesFile is the user's own ignore file, which need not exist.
func (s Settings) ExcludesFile() string { return s.file("core.excludesfile", "ignore") }

// AttributesFile is the user's own attributes file, which need not exist.
func (s Settings) AttributesFile() string { return s.file("core.attributesfile", "attributes") }

func (s Settings) file(setting, usual string) string {
	switch name, set := s.values[setting]; {
	case !set:
		return userFile(usual)
	case strings.HasPrefix(name, "~/"):
		return os.Getenv("HOME") + name[1:]
	case name == "" || filepath.IsAbs(name):
		return name
	default:
		return filepath.Join(s.dir, name)
	}
}

// userFile is where git looks for one of the user's files by default.
func userFile(name string) string {
	if config := os.Getenv("XDG_CONFIG_HOME"); config != "" {
		return filepath.Join(config, "git", name)
	}
	if home := os.Getenv("HOME"); home != "" {
		return filepath.Join(home, ".config", "git", name)
	}
	return ""
}

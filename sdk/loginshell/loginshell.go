// Package loginshell keeps a sandbox's path setting through a login shell, whose profile may replace PATH.
//
// It is unstable: it serves sbx and its built-in plugins, and may change in any release.
package loginshell

import (
	"path"
	"slices"
	"strings"
)

// Folders makes the entries of a request's path absolute.
func Folders(workspace string, entries []string) (folders []string) {
	for _, entry := range entries {
		if !path.IsAbs(entry) {
			entry = path.Join(workspace, entry)
		}
		folders = append(folders, entry)
	}
	return folders
}

// RunsLine reports whether argv is a command such as `bash -lc LINE`.
func RunsLine(argv []string) bool {
	_, found := loginLine(argv)
	return found
}

// KeepPath has a login shell put folders before PATH again, at the start of the line that it
// runs. It leaves any other command alone.
func KeepPath(argv, folders []string) []string {
	line, found := loginLine(argv)
	if !found || len(folders) == 0 {
		return argv
	}
	argv = slices.Clone(argv)
	// No line break, so that the shell's errors keep their line numbers.
	argv[line] = "PATH='" + strings.ReplaceAll(strings.Join(folders, ":"), "'", `'\''`) + `':"$PATH"; ` + argv[line]
	return argv
}

// loginLine returns the index of LINE in a command such as `bash -lc LINE`.
func loginLine(argv []string) (index int, found bool) {
	if !slices.Contains([]string{"sh", "ash", "bash", "dash", "ksh", "zsh"}, path.Base(argv[0])) {
		return 0, false
	}
	var isLogin, hasLine bool
	for index = 1; index < len(argv); index++ {
		switch arg := argv[index]; {
		case arg == "--login":
			isLogin = true
		case strings.HasPrefix(arg, "--"):
		case strings.HasPrefix(arg, "-"), strings.HasPrefix(arg, "+"):
			isLogin, hasLine = isLogin || strings.Contains(arg, "l"), hasLine || strings.Contains(arg, "c")
			index += strings.Count(strings.ToLower(arg), "o") // each takes an option's name
		default:
			return index, isLogin && hasLine
		}
	}
	return 0, false
}

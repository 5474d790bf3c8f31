package guest

import (
	"path/filepath"
	"slices"
	"strings"
)

// withPathAfterLogin has a login shell put folders before PATH again, at the start of the line
// that it runs, since its profile may have replaced PATH. It leaves any other command alone.
func withPathAfterLogin(argv, folders []string) []string {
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
	if !slices.Contains([]string{"sh", "ash", "bash", "dash", "ksh", "zsh"}, filepath.Base(argv[0])) {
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

package history

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/hostgit"
	"github.com/sbx-provisioner/sbx/internal/model"
)

// checkout has the settings, filters and index flags under which a work tree is
// clean although its files differ from the commit. Git in a sandbox needs them too.
type checkout struct {
	settings hostgit.Settings
	config   []string          // lines for configFile
	files    map[string]string // by path in .git
	assumed  []string          // sorted: left out by a sparse checkout, or marked as unchanged
	filtered []staged          // the files that go through one of the host's filters
}

type staged struct{ path, blob string }

// What sbx keeps up to date in a sandbox's .git. The sandbox's own settings
// come after configFile's, and so win.
const (
	ownFolder      = "sbx"
	configFile     = ownFolder + "/config"
	attributesFile = ownFolder + "/attributes"
	ignoreFile     = ownFolder + "/ignore"
	cleanFile      = ownFolder + "/clean"
	storedFolder   = ownFolder + "/stored"
)

//go:embed clean.sh
var cleanScript string

func (r *Repository) readCheckout(ctx context.Context) (err error) {
	c := &r.checkout
	if c.settings, err = hostgit.ReadSettings(ctx, r.WorkTree); err != nil {
		return err
	}
	c.files = map[string]string{}
	if strings.EqualFold(c.settings.Value("core.autocrlf"), "input") {
		c.set("core", "autocrlf", "input")
	} else if c.settings.Bool("core.autocrlf", false) {
		c.set("core", "autocrlf", "true")
	}
	if strings.EqualFold(c.settings.Value("core.eol"), "crlf") {
		c.set("core", "eol", "crlf")
	}
	for _, name := range []string{"filemode", "symlinks"} {
		if !c.settings.Bool("core."+name, true) {
			c.set("core", name, "false")
		}
	}
	if rules := conversionsIn(c.settings.AttributesFile()); rules != "" {
		c.files[attributesFile] = rules
		c.set("core", "attributesFile", ".git/"+attributesFile)
	}
	if rules := conversionsIn(filepath.Join(r.info, "attributes")); rules != "" {
		c.files["info/attributes"] = rules
	}
	return r.readIndex(ctx)
}

func (c *checkout) set(section, key, value string) {
	c.config = append(c.config, fmt.Sprintf("[%s]\n\t%s = %s", section, key, value))
}

// rulesIn returns the lines of one of git's files of rules, without the comments.
func rulesIn(file string) []string {
	text, _ := os.ReadFile(file) // git too goes on without it
	return slices.DeleteFunc(fields(string(text), '\n'), func(line string) bool { return strings.HasPrefix(line, "#") })
}

// conversionsIn returns the lines of an attributes file, if any of them affects files' content.
func conversionsIn(file string) string {
	rules := strings.Join(rulesIn(file), "\n")
	if rules == "" || !regexp.MustCompile(`\s[-!]?(text|eol|crlf|binary|ident|filter|working-tree-encoding)\b`).MatchString(rules) {
		return ""
	}
	return rules
}

func (r *Repository) readIndex(ctx context.Context) error {
	c := &r.checkout
	index, err := hostgit.Query(ctx, r.WorkTree, "", "ls-files", "-z", "-v", "--stage")
	if err != nil {
		return err
	}
	var files []staged
	for _, line := range index {
		about, path, _ := strings.Cut(line, "\t") // TAG MODE BLOB STAGE
		switch parts := strings.Split(about, " "); {
		case len(parts) != 4:
			return fmt.Errorf("git lists %q in the index", line)
		case slices.Contains([]string{"S", "s", "h"}, parts[0]):
			c.assumed = append(c.assumed, path)
		case parts[0] == "H" && strings.HasPrefix(parts[1], "100") && c.settings.HasFilters():
			files = append(files, staged{path, parts[2]})
		}
	}
	filters, err := findFiltered(ctx, r.WorkTree, c.settings, files)
	c.filtered = slices.DeleteFunc(files, func(file staged) bool { return filters[file.path] == "" })
	for _, driver := range slices.Compact(slices.Sorted(maps.Values(filters))) {
		c.files[cleanFile] = cleanScript
		c.set("filter "+quote(driver), "clean", `sh \"$(git rev-parse --git-common-dir)/`+cleanFile+`\"`)
	}
	return err
}

// ShareIgnoreRules also gives a sandbox the rules that are in no .gitignore, so
// that the ignored files which it is sent are not untracked there.
func (r *Repository) ShareIgnoreRules() {
	c := &r.checkout
	if rules := slices.Concat(rulesIn(c.settings.ExcludesFile()), rulesIn(filepath.Join(r.info, "exclude"))); len(rules) > 0 {
		c.files[ignoreFile] = strings.Join(rules, "\n")
		c.set("core", "excludesFile", ".git/"+ignoreFile)
	}
}

// Checkout identifies what a pack has besides commits, for a workspace whose
// files have these digests. It is zero for a plain checkout.
func (r *Repository) Checkout(digestOf func(path string) string) model.Checkout {
	c := &r.checkout
	rules := slices.Clone(c.config)
	for _, name := range slices.Sorted(maps.Keys(c.files)) {
		rules = append(rules, name, c.files[name])
	}
	for _, file := range c.filtered {
		rules = append(rules, digestOf(file.path))
	}
	identify := func(parts []string) string {
		if len(parts) == 0 {
			return ""
		}
		return fmt.Sprintf("%.16x", sha256.Sum256([]byte(strings.Join(parts, "\x00"))))
	}
	return model.Checkout{Marks: identify(c.assumed), Rules: identify(rules)}
}

// assumesUnchanged reports whether the host's git assumes that a file is unchanged.
func (c *checkout) assumesUnchanged(path string) bool {
	_, found := slices.BinarySearch(c.assumed, path)
	return found
}

// addCheckout adds the settings, and the table that clean.sh looks files up in.
func (d *draft) addCheckout(ctx context.Context, omitted func(string) bool) error {
	maps.Copy(d.files, d.checkout.files)
	d.files[configFile] = strings.Join(d.checkout.config, "\n")

	var files []staged
	var paths strings.Builder
	for _, file := range d.checkout.filtered {
		if info, err := os.Lstat(filepath.Join(d.WorkTree, file.path)); err == nil && info.Mode().IsRegular() && !omitted(file.path) {
			files = append(files, file)
			paths.WriteString(strings.ReplaceAll(quote(file.path), "\n", `\n`) + "\n")
		}
	}
	if len(files) == 0 {
		return nil
	}
	// Hashed first, so that a file which is edited meanwhile is among the changed.
	hashed, err := hostgit.Query(ctx, d.WorkTree, paths.String(), "hash-object", "--no-filters", "--stdin-paths")
	if err != nil {
		return ctx.Err() // one has just been removed, so the checkout is no longer clean
	}
	status, err := hostgit.Query(ctx, d.WorkTree, "", "status", "--porcelain", "-z", "--untracked-files=no", "--no-renames", "--ignore-submodules=all")
	if err != nil {
		return ctx.Err() // where its own filter fails, the host's checkout is not clean either
	}
	changed := map[string]bool{}
	for _, line := range status {
		changed[line[len("XY "):]] = true
	}
	for i, content := range strings.Fields(strings.Join(hashed, "")) {
		if file := files[i]; !changed[file.path] && content != file.blob {
			d.files[storedFolder+"/"+content] = file.blob
		}
	}
	return nil
}

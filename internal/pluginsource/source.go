// Package pluginsource finds and downloads the releases of plugins: Go modules,
// and archives that are listed with their checksums. It runs nothing that it downloads.
package pluginsource

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/go-version"
	"golang.org/x/mod/semver"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// ProgramPrefix comes before a plugin's name in that of its program.
const ProgramPrefix = "sbx-plugin-"

// origin is one kind of source.
type origin interface {
	// resolve returns the newest version that is wanted, and its digests.
	resolve(ctx context.Context, wanted Constraint) (version string, digests map[string]string, err error)

	// fetch checks the download against the digest before it unpacks anything.
	fetch(ctx context.Context, version, digest, dir string) error
}

// parse never quotes the source in an error, since a bad one may hold a password.
func parse(plugin, source string) (origin, error) {
	if !regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$`).MatchString(plugin) {
		return nil, sdk.Errorf(sdk.CodeInvalid, "%q cannot be an installed plugin's name; use letters, digits, _ and -", plugin)
	}
	if strings.Contains(source, "://") {
		return parseArchives(plugin, source)
	}
	return parseGoModule(plugin, source)
}

// Check refuses a release that no source could have given. Its name and version
// become parts of paths, addresses and arguments.
func Check(release model.Release) error {
	from, err := parse(release.Plugin, release.Source)
	if err != nil {
		return err
	}
	if !isVersion(release.Version) {
		return sdk.Errorf(sdk.CodeInvalid, "%q is not a version, such as 1.2.0", release.Version)
	}
	form, pattern := `"OS/ARCH" = "sha256:…"`, regexp.MustCompile(`^[a-z0-9]+/[a-z0-9]+ sha256:[0-9a-f]{64}$`)
	if _, isModule := from.(goModule); isModule {
		form, pattern = `all = "h1:…"`, regexp.MustCompile(`^all h1:[A-Za-z0-9+/]{43}=$`)
	}
	valid := len(release.Digests) > 0
	for platform, digest := range release.Digests {
		valid = valid && pattern.MatchString(platform+" "+digest)
	}
	if !valid {
		return sdk.Errorf(sdk.CodeInvalid, "the digests of this source have the form %s", form)
	}
	return nil
}

// isVersion is true of a whole semantic version with no v.
func isVersion(text string) bool {
	const longest = 128
	return len(text) <= longest && semver.IsValid("v"+text) && semver.Canonical("v"+text)+semver.Build("v"+text) == "v"+text
}

// Resolve asks a source for its newest release that is wanted.
func Resolve(ctx context.Context, plugin, source string, wanted Constraint) (model.Release, error) {
	from, err := parse(plugin, source)
	if err != nil {
		return model.Release{}, err
	}
	release := model.Release{Plugin: plugin, Source: source}
	if release.Version, release.Digests, err = from.resolve(ctx, wanted); err != nil {
		return model.Release{}, err
	}
	return release, Check(release)
}

// RequirePlatform refuses a release that has nothing for this machine.
func RequirePlatform(release model.Release) error {
	if release.Digest() != "" {
		return nil
	}
	return sdk.Errorf(sdk.CodeUnsupported, "plugin %s has no archive for %s, only for %s. If one has been released since, run `sbx lock --upgrade`",
		release, model.Platform, diag.SomeOf(slices.Sorted(maps.Keys(release.Digests))))
}

// Fetch puts a release's program into dir, which is empty. After an error, dir may hold part of it.
func Fetch(ctx context.Context, release model.Release, dir string) error {
	if err := Check(release); err != nil {
		return err
	}
	if err := RequirePlatform(release); err != nil {
		return err
	}
	from, _ := parse(release.Plugin, release.Source) // checked above
	return from.fetch(ctx, release.Version, release.Digest(), dir)
}

func mismatch(what, have, want string) error {
	return sdk.Errorf(sdk.CodeDenied, "%s has the digest %s, and %s was expected. It has been changed since it was released, or on its way here; ask its author", what, have, want)
}

// Constraint says which versions are wanted. Its zero value allows any.
type Constraint struct{ all version.Constraints }

// ParseConstraint joins constraints such as "~> 1.2", which must all hold.
func ParseConstraint(texts ...string) (Constraint, error) {
	var c Constraint
	for _, text := range texts {
		parsed, err := version.NewConstraint(text)
		if err != nil {
			return c, sdk.Errorf(sdk.CodeInvalid, `%q is not a constraint, such as "~> 1.2" or ">= 1.0, < 3.0"`, text)
		}
		c.all = append(c.all, parsed...)
	}
	return c, nil
}

// Allows reports whether a version meets the constraint.
func (c Constraint) Allows(text string) bool {
	parsed, err := version.NewVersion(text)
	return err == nil && c.all.Check(parsed)
}

// exact is the one version that the constraint names, or "".
func (c Constraint) exact() string {
	for _, part := range c.all {
		if text := strings.TrimLeft(strings.TrimSpace(part.String()), "= v"); isVersion(text) {
			return text
		}
	}
	return ""
}

// newest takes a pre-release only if nothing else is allowed.
func (c Constraint) newest(source string, offered []string) (string, error) {
	offered = slices.SortedFunc(slices.Values(offered), func(a, b string) int { return semver.Compare("v"+b, "v"+a) })
	allowed := slices.DeleteFunc(slices.Clone(offered), func(text string) bool { return !c.Allows(text) })
	if len(allowed) == 0 {
		return "", sdk.Errorf(sdk.CodeNotFound, "no version meets %s: %s has %s", c, source, diag.SomeOf(offered))
	}
	return allowed[max(0, slices.IndexFunc(allowed, func(text string) bool { return semver.Prerelease("v"+text) == "" }))], nil
}

func (c Constraint) String() string { return fmt.Sprintf("%q", c.all.String()) }

package localproc

import (
	"context"
	"fmt"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/hostfs"
)

// boxSpec is an [sdk.Spec] with its settings decoded and normalized.
type boxSpec struct {
	sandboxSettings
	Policy sdk.Policy `json:"policy"`
	Mount  *sdk.Mount `json:"mount,omitempty"`

	Caches []sdk.Cache `json:"caches,omitempty"`
	Names  []sdk.Name  `json:"names,omitempty"`

	Lifetime  sdk.Lifetime `json:"lifetime,omitzero"`
	CreatedAt time.Time    `json:"created_at,omitzero"`

	Isolation isolation `json:"isolation,omitzero"`

	// Reverts says that its folders can become a spare. ShortLived is as in [sdk.CreateRequest].
	Reverts    bool `json:"reverts,omitempty"`
	ShortLived bool `json:"short_lived,omitempty"`
}

func (s boxSpec) confined() bool    { return s.Policy.Level != sdk.LevelFull }
func (s boxSpec) namespaced() bool  { return s.confined() && !s.Isolation.Landlock }
func (s boxSpec) readOnly() bool    { return s.Policy.Level == sdk.LevelReadOnly }
func (s boxSpec) openNetwork() bool { return s.Policy.Network.Mode == sdk.NetworkOpen }

// limits returns the limits that are set.
func (s boxSpec) limits() []sdk.Capability {
	return slices.DeleteFunc(s.Policy.Requires(), func(c sdk.Capability) bool { return !strings.HasPrefix(string(c), "limits.") })
}

// whyReplace is empty if a sandbox can go from s to next in place.
func (s boxSpec) whyReplace(next boxSpec) string {
	switch {
	case s.confined() != next.confined():
		return "it changes between confined and unconfined, which moves the workspace"
	case s.mountSource() != next.mountSource() && !hostfs.Moved(s.mountSource(), next.mountSource()):
		return "its workspace becomes another folder"
	default:
		return ""
	}
}

// needsRestart reports whether next changes what is fixed when a guest starts.
func (s boxSpec) needsRestart(next boxSpec) bool {
	s.Lifetime, s.CreatedAt, s.Isolation, s.Names = next.Lifetime, next.CreatedAt, next.Isolation, next.Names
	s.Reverts, s.ShortLived = next.Reverts, next.ShortLived
	if !next.openNetwork() {
		s.Loopback = next.Loopback
	}
	return !reflect.DeepEqual(s, next)
}

func decodeSpec(from sdk.Spec) (boxSpec, error) {
	spec := boxSpec{Policy: from.Policy, Lifetime: from.Lifetime, Caches: append([]sdk.Cache(nil), from.Caches...), Names: append([]sdk.Name(nil), from.Names...)}
	if from.Mount != nil {
		spec.Mount = &sdk.Mount{Source: from.Mount.Source, Guards: append([]sdk.Guard(nil), from.Mount.Guards...)}
	}
	if err := from.Settings.Decode(&spec.sandboxSettings); err != nil {
		return spec, err
	}
	if !slices.Contains([]loopback{"", ownLoopback, hostLoopback}, spec.Loopback) {
		return spec, sdk.Errorf(sdk.CodeInvalid, "loopback is %q; write %q or %q", spec.Loopback, ownLoopback, hostLoopback)
	}
	for _, paths := range []*[]string{&spec.ReadPaths, &spec.WritePaths} {
		var cleaned []string
		for _, path := range *paths {
			if !filepath.IsAbs(path) {
				return spec, sdk.Errorf(sdk.CodeInvalid, "read_paths and write_paths take absolute paths, and %q is not one", path)
			}
			cleaned = append(cleaned, filepath.Clean(path))
		}
		slices.Sort(cleaned)
		*paths = slices.Compact(cleaned)
	}
	return spec, nil
}

// accept decodes the spec of a new sandbox, and checks that this host can provide it.
func (b *backend) accept(ctx context.Context, from sdk.Spec) (boxSpec, error) {
	spec, err := decodeSpec(from)
	if err != nil {
		return spec, err
	}
	if spec.confined() {
		host, err := b.confinement(ctx)
		if err != nil {
			return spec, err
		}
		spec.Isolation = host.isolation
	}
	return spec, b.check(ctx, spec)
}

func (b *backend) check(ctx context.Context, spec boxSpec) error {
	if spec.Loopback == ownLoopback && !spec.namespaced() {
		return sdk.Errorf(sdk.CodeUnsupported, `loopback = "own" needs user namespaces, and a level other than "full"; remove it, or use the Docker backend`)
	}
	if !spec.confined() {
		return b.checkUnconfined(spec)
	}
	host, err := b.confinement(ctx)
	if err == nil {
		err = host.checkNotWeaker(spec)
	}
	if err != nil {
		return err
	}
	if spec.readOnly() && len(spec.WritePaths) > 0 {
		return sdk.Errorf(sdk.CodeInvalid, `level = "readonly" lets a sandbox write only to its own home and temp folders; move write_paths to read_paths, or use level = "workspace-write"`)
	}
	if cpu := spec.Policy.Limits.CPU; cpu > 0 && cpu < 0.001 {
		return sdk.Errorf(sdk.CodeInvalid, "limits.cpu is %v, and the least that the kernel can give is 0.001", cpu)
	}
	view, err := b.view(spec)
	if err == nil {
		err = checkCaches(spec, view)
	}
	if err != nil {
		return err
	}
	return checkShared(spec, view)
}

func (b *backend) checkUnconfined(spec boxSpec) error {
	if err := require(sdk.CapLevelFull, b.fullSupport()); err != nil {
		return err
	}
	var problem string
	switch {
	case !spec.openNetwork():
		problem = `whose network cannot be closed; set network.mode = "open"`
	case len(spec.limits()) > 0:
		problem = "which could leave their cgroups; remove the limits"
	case spec.Mount != nil:
		problem = "from which a mounted folder's files cannot be protected; leave mount out"
	case len(spec.Caches) > 0:
		problem = "which have no mounts to put a cache at its path; remove the cache"
	default:
		return nil
	}
	return sdk.Errorf(sdk.CodeUnsupported, `on localproc, level = "full" runs plain processes, %s, or use level = "workspace-write"`, problem)
}

func require(capability sdk.Capability, support sdk.Support) error {
	return sdk.Host{Capabilities: map[sdk.Capability]sdk.Support{capability: support}}.Require(capability)
}

func (b *backend) Review(ctx context.Context, req sdk.ReviewRequest) (sdk.Review, error) {
	spec, err := b.accept(ctx, req.Spec)
	if err == nil {
		err = checkLimits(ctx, spec)
	}
	if err == nil {
		spec.Loopback, err = chooseLoopback(ctx, spec, req)
	}
	if err != nil {
		return sdk.Review{}, err
	}
	review := sdk.Review{Warnings: warnings(spec), OwnPaths: !spec.namespaced()}
	review.Environment = sdk.Environment{System: runtime.GOOS + "/" + runtime.GOARCH + ", with the programs of the user's machine", Shell: "/bin/sh -c"}
	if spec.namespaced() { // never Landlock's: losing namespaces must not plan a weaker replacement
		review.Fingerprints, review.Environment.Workspace = spec.fingerprints(), insideWorkspace
	}
	if review.Settings, err = sdk.EncodeSettings(spec.sandboxSettings); err != nil || req.Current == nil {
		return review, err
	}
	current, err := decodeSpec(*req.Current)
	switch {
	case err != nil:
		return sdk.Review{}, err
	case current.whyReplace(spec) != "":
		review.Impact, review.Reason = sdk.ImpactReplace, current.whyReplace(spec)
	case current.needsRestart(spec):
		review.Impact, review.Reason = sdk.ImpactRestart, "what a sandbox can reach is fixed when it starts"
	}
	return review, nil
}

func warnings(spec boxSpec) []string {
	if !spec.confined() {
		return []string{"unconfined: commands run with all of your rights over this machine, its files and sbx's state"}
	}
	var found []string
	for _, path := range spec.WritePaths {
		found = append(found, fmt.Sprintf("write_paths lets the sandbox change %s on this machine", path))
	}
	if home := userHome(); slices.Contains(spec.ReadPaths, home) {
		found = append(found, fmt.Sprintf("read_paths shows all of %s, with any keys and tokens in it", home))
	}
	return append(found, confinementWarnings(spec)...)
}

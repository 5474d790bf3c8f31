// Package config turns HCL files into declarations and diagnostics. It is the
// only package that knows HCL's syntax.
package config

import (
	"context"
	"encoding/json"

	"github.com/sbx-provisioner/sbx/internal/config/hclscan"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/memo"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Source is the files of one configuration, found but not yet read.
type Source struct {
	// Root is the real path of the project's folder.
	Root string

	// Files are absolute, in the order that they are read.
	Files []string

	// Project identifies the configuration on this machine: Root, plus the
	// names of any chosen files that discovery would not read.
	Project string
}

// Inputs is what a configuration can read besides its files.
type Inputs struct {
	Instance string
	Environ  []string // as os.Environ, for SBX_VAR_name, env() and ~
	VarFiles []string
	Vars     []string // NAME=VALUE
	Plugins  Catalog
	Releases Releases // if nil, nothing is pinned

	// Repositories is nil if no module may come from git.
	Repositories Repositories

	// CheckTrust, if set, can refuse the files of a module that is a folder.
	CheckTrust func(files []string) error

	// Saved is from [Config.Variables]. It wins over Environ only.
	Saved map[string]json.RawMessage

	// Texts, if set, keeps the configuration and variable files for other loads.
	Texts *Texts
}

// Catalog gives the schemas of the installed plugins.
type Catalog interface {
	// Names lists the plugins without starting any.
	Names() []string

	// Describe starts a plugin if need be. One that is not installed is
	// sdk.CodeNotFound.
	Describe(ctx context.Context, name string) (sdk.Description, error)

	// These check a plugin against a backend block's pins. CheckDigest starts nothing.
	CheckDigest(name string, digests []string) error
	CheckVersion(ctx context.Context, name, constraint string) error
}

// Sandbox is one evaluated member of a block.
type Sandbox struct {
	Address model.Address

	// Spec lacks the fields that need the digest key or file reads: Secrets, Files and
	// each step's InputsDigest. Members may share maps and slices, so it is
	// read-only.
	Spec model.Spec

	// Origin is the repository of the module from git that declares it, if one does.
	Origin string

	// Description is for agents, and is not recorded.
	Description string

	// Secrets are the secrets attribute and the sensitive values of env.
	Secrets map[string]string

	// Credentials are the values of Spec.Credentials, by name.
	Credentials map[string]string

	// BackendSecrets are the values of Spec.Backend.Sensitive.
	BackendSecrets sdk.Settings

	Files     map[string]File    // keyed as Spec.Files
	HomeFiles map[string]File    // keyed as Spec.HomeFiles
	Steps     []Step             // one for each of Spec.Setup
	Services  map[string]Service // by name
	Ignore    []model.Ignored

	// Pending says that some value is model.Unknown, and UsesSelf that some
	// value is computed from the sandbox's own Facts.
	Pending  bool
	UsesSelf bool
}

// File is a file block. Source, an absolute path, is empty if Content is given.
type File struct {
	Content string
	Source  string
	Mode    uint32 // zero if none is given
}

// Service is the part of a service block that state does not keep.
type Service struct {
	Secrets map[string]string // as a step's, and a sensitive password as model.PasswordSecret
	Files   map[string]File   // by their labels; a Source may be a folder
	Init    []string          // the absolute paths of scripts, and of folders of them
}

// Step is the part of a setup block that state does not keep.
type Step struct {
	Secrets     map[string]string // its secrets attribute and the sensitive values of its env
	Credentials map[string]string // the values of its own, by name
	Dir         string            // where its relative inputs start
	Location    *diag.Location
}

// Facts are what a sandbox exposes once it exists.
type Facts struct {
	ID            string
	WorkspacePath string
	Seeds         model.Seeds
	Ports         map[string]sdk.Endpoint
}

// Texts lets one command load a configuration several times and read each file
// once. A variable file may be a pipe, which is empty the second time.
type Texts struct{ files memo.Map[string, []byte] }

func (t *Texts) read(path string) ([]byte, error) {
	if t == nil {
		return hclscan.ReadFile(path)
	}
	return t.files.Get(path, func() ([]byte, error) { return hclscan.ReadFile(path) })
}

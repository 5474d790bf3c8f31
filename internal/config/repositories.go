package config

import "context"

// GitSource is the repository and the ref in a module's source, git::URL//DIR?ref=REF.
type GitSource struct {
	// URL has no password, and does not start with a hyphen. A repository on
	// this machine is as it was written: a file:// URL or an absolute path.
	URL string

	// Ref is a branch, a tag or a commit. It is "" for the default branch.
	Ref string
}

// Repositories gives the files of the modules that come from git.
type Repositories interface {
	// Checkout returns a folder that holds the whole tree of the source's commit.
	// The folder must not change or go away while sandboxes are made from it.
	Checkout(ctx context.Context, source GitSource) (dir string, err error)
}

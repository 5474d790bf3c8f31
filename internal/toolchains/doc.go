// Package toolchains has only tests, which run real programs as an ordinary user. One runs those in
// testdata on the host and in each kind of sandbox, and requires their differences to be exactly those
// that docs/differences.md lists. Another has network clients reach servers from a sandbox, and the
// last runs the tests of a project in each language with what `sbx init` writes.
package toolchains

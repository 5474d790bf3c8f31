// Package toolchains has only tests, which run real programs as an ordinary user. One runs those in
// testdata on the host and in each kind of sandbox, and requires their differences to be exactly those
// that docs/differences.md lists. The other has network clients reach servers from a sandbox.
package toolchains

// Package toolchains has only a test. It runs the programs in testdata on the host and in each kind
// of sandbox, and requires their differences to be exactly those that docs/differences.md lists.
package toolchains

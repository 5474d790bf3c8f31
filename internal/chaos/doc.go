// Package chaos has no code. Its tests kill sbx, its plugins and the engine at
// random moments, fill the disk, and check that nothing is lost, doubled or left over.
package chaos

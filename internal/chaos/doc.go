// Package chaos has no code. Its tests kill sbx and its plugins at random
// moments, fill the disk, and check that nothing is lost, doubled or left over.
package chaos

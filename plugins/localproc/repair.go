package localproc

// Repair is a change that root can make to this host, so that localproc gets user namespaces.
type Repair struct {
	Summary string
	Warning string // may be empty
	Script  string // for sh -e
}

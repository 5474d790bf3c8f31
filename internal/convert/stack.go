package convert

import (
	"regexp"
	"slices"
	"time"
)

const loopback = "127.0.0.1"

// A stack is what either kind of source describes. Its texts can have [variable]s in them.
type stack struct {
	containers []*container
	workplace  *container // the one to work in, if any

	// What only a devcontainer has.
	isDevcontainer bool
	description    string
	workdir, user  string // of commands, where they are not the container's
	path           []string
	steps          []step // before the services start
	onReady        []command
	history        bool
}

// A command is a line for the shell, or else an argv.
type command struct {
	line string
	argv []string
}

type step struct {
	name string
	command
}

// A container is a service of Compose, or a devcontainer.
type container struct {
	name    string // the label of its blocks
	setting string // where the source has it
	aliases []string

	image, pull, platform string
	build                 *build
	entrypoint, command   []string // nil leaves the image's
	user, workdir         string
	env                   map[string]string
	envFiles              []envFile
	labels, hosts         map[string]string
	capabilities, groups  []string
	shmSize               string
	limits                map[string]string

	binds   []bind
	volumes []volume
	files   []file
	tmpfs   []tmpfs

	ports    []*port
	networks []string
	address  string // a fixed one
	offline  bool   // it has no route out
	joins    string // the container whose network it shares

	health    command
	patience  time.Duration
	needs     []need
	restarts  bool
	onDemand  bool
	terminal  bool
	completes bool // others wait for it to end

	serves    bool  // it becomes a service, which the place to work in need not
	workspace *bind // of the place to work in
	sandbox   *sandbox
}

type build struct {
	context, dockerfile, target string
	args                        map[string]string
	stage                       stage
}

type envFile struct {
	path     string
	optional bool
	scope    *scope // has further variables that its values can refer to
}

type bind struct {
	setting, source, target string
	readOnly                bool
	create                  bool // a missing source is made
}

type volume struct {
	setting, name, target string
	readOnly              bool
	external, anonymous   bool
}

type file struct{ setting, target, source, content, mode string }

func (f file) asBind() bind {
	return bind{setting: f.setting, source: f.source, target: f.target, readOnly: true}
}

type tmpfs struct{ target, size string }

// A port is one that a container listens on.
type port struct {
	target   string
	number   int // target, here and now
	udp      bool
	certain  bool // it is known to open soon after the start
	publish  bool
	hostIP   string
	hostPort string
	label    string // of its block, if it has one
	linked   bool   // another sandbox can reach it
}

type need struct {
	setting, name string
	healthy       bool
}

func (s *stack) find(name string) *container {
	if at := slices.IndexFunc(s.containers, func(k *container) bool { return k.name == label(name) }); at >= 0 {
		return s.containers[at]
	}
	return nil
}

// hostNames are those by which other containers reach it.
func (k *container) hostNames() []string { return append([]string{k.name}, k.aliases...) }

func (k *container) alias(name string) {
	if name != "" && !slices.Contains(k.hostNames(), name) {
		k.aliases = append(k.aliases, name)
	}
}

// label returns a name that a block can have.
func label(name string) string {
	name = regexp.MustCompile(`[^\w-]+`).ReplaceAllString(name, "-")
	if !regexp.MustCompile(`^[A-Za-z]`).MatchString(name) {
		return "x" + name
	}
	return name
}

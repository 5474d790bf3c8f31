package subcommand

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest/account"
	"github.com/sbx-provisioner/sbx/sdk/guest/internal/self"
)

// These subcommands are for a backend whose only way to act on a container is to run a
// program in it, as on Kubernetes.
const (
	nameInstall       = "install"
	nameWriteUser     = "note-user"
	nameProbeTCP      = "reach"
	nameProbeDNS      = "ask-dns"
	nameAnchor        = "anchor"
	nameOutlive       = "outlive"
	nameKillOthers    = "end-others"
	nameStopContainer = "end-container"
	nameFollow        = "follow"
	nameFollowing     = "following"
)

// InstallArgs starts a process that verifies its own executable and moves it to path.
// The caller appends the expected SHA-256, in hex.
func InstallArgs(path string) []string { return []string{self.ModeArg, nameInstall, path} }

// WriteUserArgs starts a process that writes its own user to file, for guest.Container.UserFile.
func WriteUserArgs(file string) []string { return []string{self.ModeArg, nameWriteUser, file} }

// ProbeTCPArgs starts a process that tries a TCP connection for a second, and
// prints true or false.
func ProbeTCPArgs(address netip.AddrPort) []string {
	return []string{self.ModeArg, nameProbeTCP, address.String()}
}

// ProbeDNSArgs starts a process that sends queries to the servers in /etc/resolv.conf,
// and prints the address of one that answers within two seconds, or nothing.
func ProbeDNSArgs() []string { return []string{self.ModeArg, nameProbeDNS} }

// AnchorArgs starts a container's PID 1 that only keeps a PID namespace open for other
// containers to join. It exits, which kills them, when the guest with this
// guest.Container.Lifeline does.
func AnchorArgs(lifeline string) []string { return []string{self.ModeArg, nameAnchor, lifeline} }

// OutliveArgs starts a container's PID 1 that only keeps its pod from ending. It exits that long
// after the guest with this guest.Container.Lifeline does.
func OutliveArgs(lifeline string, by time.Duration) []string {
	return []string{self.ModeArg, nameOutlive, lifeline, by.String()}
}

// KillOthersArgs starts a process that kills everything in its PID namespace except the
// guest, which is PID 1. Unlike KillAll, that includes relays.
func KillOthersArgs() []string { return []string{self.ModeArg, nameKillOthers} }

// StopContainerArgs starts a process that stops its own container, which has joined a
// guest's or an anchor's PID namespace. It sends SIGTERM, and SIGKILL after grace.
func StopContainerArgs(grace time.Duration) []string {
	return []string{self.ModeArg, nameStopContainer, grace.String()}
}

// FollowArgs starts a background process in a guest's container. When the guest at
// socket exits, the process sends its own container's guest the stop signal.
func FollowArgs(socket string) []string { return []string{self.ModeArg, nameFollow, socket} }

func runInPod(args []string) error {
	switch {
	case len(args) == 3 && args[0] == nameInstall:
		return install(args[1], args[2])
	case len(args) == 2 && args[0] == nameWriteUser:
		return writeUser(args[1])
	case len(args) == 5 && args[0] == nameCopyAccounts:
		return copyAccounts(args[1], args[2], args[3], args[4])
	case len(args) == 3 && args[0] == nameCopyEtc:
		return copyEtc(args[1], args[2])
	case len(args) == 2 && args[0] == nameProbeTCP:
		return probeTCP(args[1])
	case len(args) == 1 && args[0] == nameProbeDNS:
		return probeDNS()
	case len(args) == 2 && args[0] == nameAnchor:
		return anchor(args[1])
	case len(args) == 3 && args[0] == nameOutlive:
		return outlive(args[1], args[2])
	case len(args) == 1 && args[0] == nameKillOthers:
		return onlyInSandbox(killOthers)
	case len(args) == 2 && args[0] == nameStopContainer:
		return onlyInSandbox(func() error { return stopContainer(args[1]) })
	case len(args) == 2 && args[0] == nameFollow:
		follower := exec.CommandContext(context.Background(), self.Executable, self.ModeArg, nameFollowing, args[1])
		follower.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
		return onlyInSandbox(follower.Start)
	case len(args) == 2 && args[0] == nameFollowing:
		return onlyInSandbox(func() error { return follow(args[1]) })
	default:
		return fmt.Errorf("this guest does not know the arguments %q", args)
	}
}

// onlyInSandbox refuses to run a subcommand that sends signals anywhere but in a sandbox.
func onlyInSandbox(run func() error) error {
	first, _ := os.ReadFile("/proc/1/cmdline")
	if mode := "\x00" + self.ModeArg + "\x00"; !bytes.HasSuffix(first, []byte(mode)) && !bytes.Contains(first, []byte(mode+nameAnchor+"\x00")) {
		return errors.New("PID 1 is not a guest, so this is not a sandbox's PID namespace")
	}
	return run()
}

func install(path, digest string) error {
	file, err := os.Open(os.Args[0])
	if err != nil {
		return err
	}
	defer file.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, file); err != nil {
		return err
	}
	if got := fmt.Sprintf("%x", hash.Sum(nil)); got != digest {
		return fmt.Errorf("it arrived with the SHA-256 %s instead of %s", got, digest)
	}
	return os.Rename(os.Args[0], path)
}

func writeUser(file string) error {
	draft := file + "." + strconv.Itoa(os.Getpid())
	if err := os.WriteFile(draft, []byte(account.Current()), 0o644); err != nil {
		return err
	}
	return os.Rename(draft, file)
}

func probeTCP(address string) error {
	dialer := net.Dialer{Timeout: time.Second}
	conn, err := dialer.DialContext(context.Background(), "tcp", address)
	if err == nil {
		defer conn.Close()
	}
	_, err = fmt.Println(err == nil)
	return err
}

func probeDNS() error {
	// The first is answered at once in most clusters, and the second by most other servers.
	names := []string{"\x0akubernetes\x07default\x03svc\x07cluster\x05local", "\x09localhost"}
	ask := func(server netip.Addr) bool {
		conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(server, 53)))
		if err != nil {
			return false
		}
		defer conn.Close()
		for range 4 {
			for _, name := range names {
				const header, typeAndClass = "sb\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00", "\x00\x00\x01\x00\x01"
				if _, err := conn.Write([]byte(header + name + typeAndClass)); err != nil {
					return false
				}
			}
			_ = conn.SetReadDeadline(time.Now().Add(500 * time.Millisecond)) // it is open
			if _, err := conn.Read(make([]byte, 512)); !errors.Is(err, os.ErrDeadlineExceeded) {
				return err == nil
			}
		}
		return false
	}
	settings, err := os.ReadFile("/etc/resolv.conf")
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	for line := range strings.Lines(string(settings)) {
		if words := strings.Fields(line); len(words) > 1 && words[0] == "nameserver" {
			if server, err := netip.ParseAddr(words[1]); err == nil && !server.IsLoopback() && ask(server) {
				_, err = fmt.Println(server)
				return err
			}
		}
	}
	return nil
}

func anchor(lifeline string) error {
	signal.Ignore(syscall.SIGCHLD) // which has the kernel reap orphans
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(100 * time.Millisecond) {
		conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: "@" + lifeline})
		if err == nil {
			_, _ = conn.Read(make([]byte, 1)) // fails once the guest has ended
			return conn.Close()
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("waiting for the sandbox's guest: %w", err)
		}
	}
}

func outlive(lifeline, duration string) error {
	by, err := time.ParseDuration(duration)
	if err != nil {
		return err
	}
	_ = anchor(lifeline) // a guest that cannot be reached has already exited
	time.Sleep(by)
	return nil
}

func killOthers() error {
	if err := syscall.Kill(-1, syscall.SIGKILL); !errors.Is(err, syscall.ESRCH) {
		return err
	}
	return nil
}

func stopContainer(duration string) error {
	grace, err := time.ParseDuration(duration)
	if err != nil {
		return err
	}
	cgroup := func(pid string) string {
		content, _ := os.ReadFile("/proc/" + pid + "/cgroup") // one that has ended is in none
		return string(content)
	}
	own := cgroup("self")
	if own == "" || own == cgroup("1") {
		return errors.New("this runtime does not tell the container's processes from the sandbox's")
	}
	send := func(number syscall.Signal, leadersOnly bool) (found bool) {
		entries, _ := os.ReadDir("/proc") // it was readable a moment ago
		for _, entry := range entries {
			pid, err := strconv.Atoi(entry.Name())
			if err != nil || pid == os.Getpid() || cgroup(entry.Name()) != own {
				continue
			}
			// The parent of what a runtime starts is outside the namespace.
			if status, _ := os.ReadFile("/proc/" + entry.Name() + "/status"); !leadersOnly || strings.Contains(string(status), "\nPPid:\t0\n") {
				found = syscall.Kill(pid, number) == nil || found
			}
		}
		return found
	}
	send(syscall.SIGTERM, true)
	for deadline := time.Now().Add(grace); time.Now().Before(deadline) && send(0, true); {
		time.Sleep(20 * time.Millisecond)
	}
	send(syscall.SIGKILL, false)
	return nil
}

func follow(socket string) error {
	var config struct {
		StopSignal syscall.Signal `json:"stop_signal"`
	}
	if err := json.Unmarshal([]byte(os.Getenv(self.ConfigVariable)), &config); err != nil {
		return fmt.Errorf("reading %s: %w", self.ConfigVariable, err)
	}
	// A guest that cannot be reached has already exited.
	return errors.Join(awaitGuestEnd(socket), syscall.Kill(1, config.StopSignal))
}

func awaitGuestEnd(socket string) error {
	conn, err := dialWithRetry(socket)
	if err != nil {
		return err
	}
	other, err := sdk.DialGuest(conn)
	if err != nil {
		return err
	}
	defer other.Close()
	listener, err := other.Listen(context.Background(), sdk.ListenRequest{})
	if err == nil {
		<-listener.Done()
	}
	return err
}

// Command probes does what Go's test suites do, and prints a line for each probe.
package main

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"syscall"
	"unsafe"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func probe(name string, run func() any) {
	defer func() {
		if failure := recover(); failure != nil {
			fmt.Printf("%s: failed: %v\n", name, failure)
		}
	}()
	fmt.Printf("%s: %v\n", name, run())
}

// converse sends a word through a listener, and says whether both ends agree on their addresses.
func converse(listener net.Listener, address string) string {
	defer listener.Close()
	client := must(net.Dial(listener.Addr().Network(), address))
	server := must(listener.Accept())
	defer server.Close()
	must(io.WriteString(client, "hello"))
	agree := client.LocalAddr().String() == server.RemoteAddr().String() && client.RemoteAddr().String() == server.LocalAddr().String()
	check(client.Close())
	return fmt.Sprint(string(must(io.ReadAll(server))), " ", agree)
}

func tcp(listen, dial string) any {
	listener := must(net.Listen("tcp", net.JoinHostPort(listen, "0")))
	address := listener.Addr().(*net.TCPAddr)
	return address.IP.String() + " " + converse(listener, net.JoinHostPort(dial, strconv.Itoa(address.Port)))
}

func ioctl(file *os.File, request uintptr, argument unsafe.Pointer) {
	if _, _, errno := syscall.Syscall(syscall.SYS_IOCTL, file.Fd(), request, uintptr(argument)); errno != 0 {
		panic(errno)
	}
}

func main() {
	if len(os.Args) > 1 { // a worker, with its parent's listener
		must(io.WriteString(must(must(net.FileListener(os.NewFile(3, "listener"))).Accept()), "from the worker"))
		return
	}
	temp := must(os.MkdirTemp("", "go"))
	defer os.RemoveAll(temp)

	probe("tcp", func() any { return tcp("127.0.0.1", "127.0.0.1") })
	probe("tcp-ipv6", func() any { return tcp("::1", "::1") })
	probe("tcp-any-address", func() any { return tcp("", "localhost") })
	probe("tcp-refused", func() any {
		listener := must(net.Listen("tcp", "127.0.0.1:0"))
		check(listener.Close())
		_, err := net.Dial("tcp", listener.Addr().String())
		return err.(*net.OpError).Err
	})
	probe("udp", func() any {
		server := must(net.ListenPacket("udp", "127.0.0.1:0"))
		client := must(net.Dial("udp", server.LocalAddr().String()))
		must(io.WriteString(client, "hello"))
		_, from, err := server.ReadFrom(make([]byte, 5))
		check(err)
		return from.String() == client.LocalAddr().String()
	})
	probe("interfaces", func() any {
		return slices.ContainsFunc(must(net.InterfaceAddrs()), func(a net.Addr) bool { return a.String() == "127.0.0.1/8" })
	})
	probe("unix", func() any {
		path := filepath.Join(temp, "socket")
		return converse(must(net.Listen("unix", path)), path)
	})
	probe("workers", func() any {
		listener := must(net.Listen("tcp", "127.0.0.1:0")).(*net.TCPListener)
		worker := exec.Command(must(os.Executable()), "worker")
		worker.ExtraFiles = []*os.File{must(listener.File())}
		client := must(net.Dial("tcp", listener.Addr().String()))
		check(worker.Run())
		return string(must(io.ReadAll(client)))
	})
	probe("process-group", func() any {
		shell := exec.Command("sh", "-c", "sleep 1000 & echo started; wait")
		shell.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		output := bufio.NewReader(must(shell.StdoutPipe()))
		check(shell.Start())
		must(output.ReadString('\n'))
		check(syscall.Kill(-shell.Process.Pid, syscall.SIGTERM))
		must(io.ReadAll(output)) // ends only once sleep has
		return shell.Wait()
	})
	probe("temp-files", func() any {
		script := filepath.Join(temp, "script")
		check(os.WriteFile(script, []byte("#!/bin/sh\nprintf ran"), 0o600))
		check(os.Chmod(script, 0o700))
		return string(must(exec.Command(script).Output()))
	})
	probe("terminal", func() any {
		master := must(os.OpenFile("/dev/ptmx", os.O_RDWR, 0))
		var number uint32
		ioctl(master, syscall.TIOCSPTLCK, unsafe.Pointer(&number))
		ioctl(master, syscall.TIOCGPTN, unsafe.Pointer(&number))
		ioctl(master, syscall.TIOCSWINSZ, unsafe.Pointer(&[4]uint16{30, 100}))
		shell := exec.Command("sh", "-c", "stty size </dev/tty")
		shell.Stdin = must(os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0))
		shell.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
		defer master.Close()
		return strconv.Quote(string(must(shell.Output())))
	})
	probe("user-name", func() any { return must(user.Current()).Username })
	probe("home", func() any {
		check(os.MkdirAll(filepath.Join(must(os.UserCacheDir()), "probes"), 0o700))
		return must(user.Current()).HomeDir == must(os.UserHomeDir())
	})
	probe("host-lookup", func() any { return tcp("", must(os.Hostname())) })
	probe("processors", func() any { return runtime.NumCPU() })
}

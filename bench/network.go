package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
)

// clientArg makes this program the client, inside a sandbox.
const clientArg = "client"

// networkRows compare a sandbox behind a gateway with one that has this machine's network.
func networkRows() []row {
	return []row{{"gateway/localproc", 5, localproc.and(onLinux), throughGateway}}
}

func throughGateway(p *project, runs int) ([]figure, error) {
	server, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	defer server.Close()
	go serveZeros(server)
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	sandbox := func(name, network string) string {
		return fmt.Sprintf("policy %[1]q {\nnetwork {\n%s\n}\n}\nsandbox %[1]q {\npolicy = policy.%[1]s\nconfig \"localproc\" { read_paths = [%[3]q] }\n}\n", name, network, self)
	}
	if err := p.apply(sandbox("open", `mode = "open"`) + sandbox("gated", fmt.Sprintf("mode = \"allowlist\"\nallow = [%q]", server.Addr()))); err != nil {
		return nil, err
	}
	_, port, _ := net.SplitHostPort(server.Addr().String()) // it is an address
	client := func(box, proxy string, connections, size int) step {
		return p.step(p.sbx, "exec", box, "--", self, clientArg, proxy, "host.sbx.internal:"+port, strconv.Itoa(connections), strconv.Itoa(size))
	}
	var figures []figure
	for _, load := range []struct {
		work              string
		connections, size int
		target            float64
	}{{"download 4 GiB", 1, 4 << 30, 2}, {"5,000 connections", 5000, 1, 0}} {
		samples, err := repeat(1, runs,
			client("open", "", load.connections, load.size),
			client("gated", "", load.connections, load.size),
			client("gated", "127.0.0.1:13128", load.connections, load.size))
		if err != nil {
			return nil, err
		}
		figures = append(figures,
			timeBeside(load.work, samples[1], "direct", samples[0], load.target),
			timeBeside(load.work+", by CONNECT", samples[2], "direct", samples[0], load.target))
	}
	return figures, nil
}

const blockSize = 256 << 10

// serveZeros sends each client as many bytes as it asks for.
func serveZeros(server net.Listener) {
	block := make([]byte, blockSize)
	for conn, err := server.Accept(); err == nil; conn, err = server.Accept() {
		var size int
		_, err := fmt.Fscanln(bufio.NewReader(conn), &size)
		for ; err == nil && size > 0; size -= len(block) {
			_, err = conn.Write(block[:min(size, len(block))])
		}
		_ = conn.Close() // the client counts what it got
	}
}

// runClient takes a proxy or "", a server, a number of connections, and the bytes to get over each.
func runClient(args []string) error {
	connections, countErr := strconv.Atoi(args[2])
	size, sizeErr := strconv.Atoi(args[3])
	server, err := net.ResolveTCPAddr("tcp", args[1])
	block := make([]byte, blockSize)
	for err = errors.Join(err, countErr, sizeErr); err == nil && connections > 0; connections-- {
		if args[0] == "" {
			err = download(server.String(), "", size, block)
		} else {
			err = download(args[0], "CONNECT "+args[1]+" HTTP/1.1\r\n\r\n", size, block)
		}
	}
	return err
}

func download(address, greeting string, size int, block []byte) error {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	defer conn.Close()
	if greeting != "" {
		if _, err = io.WriteString(conn, greeting); err == nil {
			_, err = conn.Read(block) // the proxy's answer
		}
	}
	if err == nil {
		_, err = fmt.Fprintln(conn, size)
	}
	for err == nil {
		var n int
		n, err = conn.Read(block)
		size -= n
	}
	if size != 0 {
		return fmt.Errorf("%d bytes are missing: %w", size, err)
	}
	return nil
}

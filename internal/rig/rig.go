// Package rig runs real servers on loopback, for the tests and the benchmark.
package rig

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// Ports come from below the ephemeral range, where no outgoing connection can
// take one between its choice and its use.
const firstPort, ports = 10_000, 10_000

var nextPort atomic.Int32

func init() { nextPort.Store(rand.Int32N(ports)) }

// FreeAddress returns a loopback address that nothing listens on.
func FreeAddress() string {
	for {
		address := fmt.Sprintf("127.0.0.1:%d", firstPort+nextPort.Add(1)%ports)
		if l, err := net.Listen("tcp", address); err == nil && l.Close() == nil {
			return address
		}
	}
}

// Client returns a client that connects from the n'th loopback address. Linux
// has them all; on other systems only the first, n = 0, exists by default.
func Client(n int) *http.Client {
	from := netip.AddrFrom4([4]byte{127, byte(n / 250 / 250), byte(n / 250 % 250), byte(1 + n%250)})
	dialer := &net.Dialer{LocalAddr: net.TCPAddrFromAddrPort(netip.AddrPortFrom(from, 0))}
	return &http.Client{
		Transport:     &http.Transport{DialContext: dialer.DialContext, MaxIdleConnsPerHost: 1000, DisableCompression: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Timeout:       2 * time.Minute,
	}
}

// HTTP2Client is like Client, but speaks HTTP/2 without TLS.
func HTTP2Client(n int) *http.Client {
	client, protocols := Client(n), new(http.Protocols)
	protocols.SetUnencryptedHTTP2(true)
	client.Transport.(*http.Transport).Protocols = protocols
	return client
}

// A Process is a running server.
type Process struct {
	cmd    *exec.Cmd
	exited chan struct{}

	mu     sync.Mutex
	output bytes.Buffer
}

// Start runs cmd and waits until its output contains ready. If it exits first,
// the error holds its output.
func Start(cmd *exec.Cmd, ready string) (*Process, error) {
	p := &Process{cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = p, p, time.Second
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = cmd.Wait() // the output tells more than the exit status
		close(p.exited)
	}()
	if err := p.Await(ready, time.Minute); err != nil {
		p.Stop(os.Kill)
		return nil, err
	}
	return p, nil
}

// StartCaddy runs `caddy run` with its home, and so its storage, in dir.
func StartCaddy(cmd *exec.Cmd, dir, config string) (*Process, error) {
	cmd.Args = append(cmd.Args, "run", "--config", config)
	cmd.Env = append(cmd.Environ(), "HOME="+dir, "XDG_DATA_HOME="+dir, "XDG_CONFIG_HOME="+dir)
	return Start(cmd, "serving initial configuration")
}

// Write collects the output.
func (p *Process) Write(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(b)
}

// Output returns all that the process has printed.
func (p *Process) Output() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

// Await waits until the output contains text.
func (p *Process) Await(text string, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	for !bytes.Contains([]byte(p.Output()), []byte(text)) {
		select {
		case <-time.After(5 * time.Millisecond):
		case <-p.exited:
			return errors.New(p.Output())
		case <-ctx.Done():
			return fmt.Errorf("no %q within %v in:\n%s", text, timeout, p.Output())
		}
	}
	return nil
}

// Signal sends sig, unless the process has exited.
func (p *Process) Signal(sig os.Signal) { _ = p.cmd.Process.Signal(sig) }

// Stop sends sig and waits for the process to exit, killing it if it lingers.
func (p *Process) Stop(sig os.Signal) {
	p.Signal(sig)
	select {
	case <-p.exited:
	case <-time.After(20 * time.Second):
		p.Signal(syscall.SIGKILL)
		<-p.exited
	}
}
